#include "src/language/weight_statistics.h"

#include <algorithm>
#include <cmath>

#include "src/language/input_rounding.h"
#include "src/quantize/block_types.h"

namespace quantplan {
namespace {

// For each check window. A dozen windows then price a matrix to within a few percent.
constexpr int64_t kProbesPerWindow = 64;

std::span<const float> RowOf(MatrixView matrix, int64_t row) {
  return {matrix.data + row * matrix.stride, static_cast<size_t>(matrix.columns)};
}

Matrix ScaledRows(MatrixView matrix, std::span<const float> factors) {
  Matrix scaled(matrix.rows, matrix.columns);
  for (int64_t row = 0; row < matrix.rows; ++row)
    AddTo(scaled.Row(row), RowOf(matrix, row), factors[row]);
  return scaled;
}

void AppendRows(const Matrix& rows, Matrix& to) {
  to.values.insert(to.values.end(), rows.values.begin(), rows.values.end());
  to.rows += rows.rows;
}

}  // namespace

WeightStatistics::WeightStatistics(int64_t rows, int64_t columns, unsigned seed)
    : fit{Matrix(columns, columns)},
      check_inputs(0, columns),
      probes(0, columns),
      row_weights(rows),
      random_(seed) {
  for (const NumberFormat& format : BlockFormatsFor(columns)) input_errors[format.block_size] = 0;
}

// A token matters as the squared norm of its gradient. That varies a thousandfold, and much of it
// by the luck of the cotangent, so both covariances count a token by the norm alone. On text that
// they had not seen, this did better than the square, and much better than counting all alike.
void WeightStatistics::AddLayer(MatrixView weights, MatrixView inputs, MatrixView output_gradients,
                                WindowRole role) {
  std::vector<float> roots, inverse_roots;
  for (int64_t t = 0; t < inputs.rows; ++t) {
    const std::span<const float> gradient = RowOf(output_gradients, t);
    const float root = std::pow(Dot(gradient, gradient), 0.25F);
    roots.push_back(root);
    inverse_roots.push_back(root > 0 ? 1 / root : 0);
  }
  AddInputs(ScaledRows(inputs, roots), role);

  const Matrix gradients = ScaledRows(output_gradients, inverse_roots);
  std::vector<Matrix>& channels = role == WindowRole::kFit ? fit.channels : check_channels;
  for (int64_t first = 0; first < gradients.columns; first += kCoupledRows) {
    const int64_t count = std::min(kCoupledRows, gradients.columns - first);
    const int64_t group = first / kCoupledRows;
    if (group == std::ssize(channels)) channels.emplace_back(count, count);
    AddGram(gradients.View().Columns(first, count).T(), channels[group]);
    for (int64_t row = 0; row < count; ++row) row_weights[first + row] = channels[group](row, row);
  }
  if (role == WindowRole::kFit) return;

  // D = g' x. For random signs s, the outer product of s' D has the mean D' D.
  Matrix mix(inputs.rows, kProbesPerWindow);
  Multiply(output_gradients, RandomSigns(weights.rows).View(), mix.View());
  AddProbes(mix, inputs);
  Matrix input_gradients(inputs.rows, inputs.columns);
  Multiply(output_gradients, weights, input_gradients.View());
  AddInputErrors(inputs, input_gradients.View());
}

// The tokens' cotangents are independent, so their errors add in squares.
void WeightStatistics::AddHead(MatrixView inputs, MatrixView input_gradients,
                               std::span<const float> squares, WindowRole role) {
  std::vector<float> norms;
  for (const float square : squares) norms.push_back(std::sqrt(square));
  const Matrix weighted = ScaledRows(inputs, norms);
  AddInputs(weighted, role);
  if (role == WindowRole::kFit) return;
  AddProbes(RandomSigns(inputs.rows), weighted.View());
  AddInputErrors(inputs, input_gradients);
}

// A row of D is the sum of the gradients at its token's places, so gradients play the inputs' part.
void WeightStatistics::AddLookup(std::span<const int64_t> tokens, MatrixView gradients,
                                 WindowRole role) {
  AddInputs(ScaledRows(gradients, std::vector<float>(tokens.size(), 1)), role);
  if (role == WindowRole::kFit) return;
  Matrix mix = RandomSigns(gradients.rows);
  for (int64_t t = 0; t < mix.rows; ++t) {
    const int64_t first = std::ranges::find(tokens, tokens[t]) - tokens.begin();
    if (first < t) std::ranges::copy(mix.Row(first), mix.Row(t).begin());
  }
  AddProbes(mix, gradients);
}

void WeightStatistics::FitAllWindows() {
  AddGram(check_inputs.View().T(), fit.inputs);
  for (size_t group = 0; group < check_channels.size(); ++group)
    AddTo(fit.channels[group].values, check_channels[group].values);
}

void WeightStatistics::AddInputs(const Matrix& weighted, WindowRole role) {
  if (role == WindowRole::kFit) {
    AddGram(weighted.View().T(), fit.inputs);
  } else {
    AppendRows(weighted, check_inputs);
  }
}

void WeightStatistics::AddProbes(const Matrix& mix, MatrixView inputs) {
  Matrix mixed(kProbesPerWindow, inputs.columns);
  Multiply(mix.View().T(), inputs, mixed.View(), 1 / std::sqrt(float{kProbesPerWindow}));
  AppendRows(mixed, probes);
}

// Rounding errors are independent from one value to the next.
void WeightStatistics::AddInputErrors(MatrixView inputs, MatrixView input_gradients) {
  for (auto& [block_size, error] : input_errors) {
    for (int64_t t = 0; t < inputs.rows; ++t) {
      const std::span<const float> exact = RowOf(inputs, t), gradient = RowOf(input_gradients, t);
      std::vector<float> effects(exact.begin(), exact.end());
      RoundInputs(block_size, effects);
      for (size_t i = 0; i < effects.size(); ++i)
        effects[i] = (effects[i] - exact[i]) * gradient[i];
      error += Dot(effects, effects);
    }
  }
}

Matrix WeightStatistics::RandomSigns(int64_t rows) {
  Matrix signs(rows, kProbesPerWindow);
  for (float& sign : signs.values) sign = random_() % 2 == 0 ? 1 : -1;
  return signs;
}

}  // namespace quantplan
