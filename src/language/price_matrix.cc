#include "src/language/price_matrix.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "src/quantize/coupled_rows.h"

namespace quantplan {
namespace {

constexpr int64_t kSampledRows = 128;
// Compensation fits the kind of text that it saw, and the check windows are of that kind too. So
// each step to less damping, and the coupling of rows, must leave at most this share of the error
// there. Smaller gains turned into losses on text of another kind.
constexpr double kWorthTheRisk = 0.93;
constexpr std::array kInputDampings = {0.3, 0.1, 0.03, 0.01};
constexpr double kChannelDamping = 0.2;
// Those choices are made in one type, from the middle of the range.
constexpr const char* kTrialFormat = "Q4_0";

// Rows at equal steps of their running weight, so that a plain mean over them is the weighted mean
// over all. A row may come several times.
Matrix SampleRows(const gguf::StoredTensor& weights, std::span<const float> row_weights) {
  std::vector<double> running(row_weights.begin(), row_weights.end());
  std::partial_sum(running.begin(), running.end(), running.begin());
  Matrix sample(kSampledRows, weights.columns());
  for (int64_t i = 0; i < sample.rows; ++i) {
    const double place = running.back() * (static_cast<double>(i) + 0.5) / kSampledRows;
    weights.Decode(std::ranges::lower_bound(running, place) - running.begin(), sample.Row(i));
  }
  return sample;
}

// The product of each row's rounding error with each probe.
Matrix Effects(const Matrix& rows, RoundedBlocks rounded, const Matrix& probes) {
  AddTo(rounded.values.values, rows.values, -1);
  Matrix effects(rows.rows, probes.rows);
  Multiply(rounded.values.View(), probes.View().T(), effects.View());
  return effects;
}

// The whole matrix's error if its rows are rounded independently, as their errors then add.
double IndependentError(const Matrix& sample, const NumberFormat& format, const Curvature& inputs,
                        const Matrix& probes) {
  const Matrix effects = Effects(sample, RoundToBlocks(sample, format, inputs), probes);
  return Dot(effects.values, effects.values) / static_cast<double>(sample.rows);
}

struct Damped {
  double damping = 0;
  Curvature inputs;
};

Damped ChooseDamping(const Matrix& sample, const WeightStatistics& statistics) {
  Damped best;
  double least = INFINITY;
  for (const double damping : kInputDampings) {
    Curvature inputs = FactorDamped(statistics.fit.inputs, damping);
    const double error =
        IndependentError(sample, FindFormat(kTrialFormat), inputs, statistics.probes);
    if (best.damping > 0 && error >= kWorthTheRisk * least) break;
    best = {damping, std::move(inputs)};
    least = error;
  }
  return best;
}

// The share of the error that is left when rows are coupled, going by the first group of them.
double CoupledShare(const gguf::StoredTensor& weights, const Curvature& inputs,
                    const WeightStatistics& statistics) {
  if (statistics.check_channels.empty()) return 1;
  const Matrix rows = weights.Rows(0, kCoupledRows);
  const Matrix& check = statistics.check_channels[0];
  const auto error = [&](const Curvature& channels) {
    const Matrix effects = Effects(
        rows, RoundRows(rows, FindFormat(kTrialFormat), inputs, channels), statistics.probes);
    Matrix products(rows.rows, rows.rows);
    AddGram(effects.View(), products);
    // The trace of the product of two symmetric matrices, from their lower triangles.
    double trace = 2.0 * Dot(products.values, check.values);
    for (int64_t i = 0; i < rows.rows; ++i) trace -= products(i, i) * check(i, i);
    return trace;
  };
  const double independent = error({});
  if (independent <= 0) return 1;
  return error(FactorChannels(statistics.fit.channels[0], kChannelDamping)) / independent;
}

}  // namespace

PricedMatrix PriceMatrix(const gguf::StoredTensor& weights, WeightStatistics statistics) {
  const Matrix sample = SampleRows(weights, statistics.row_weights);
  Damped damped = ChooseDamping(sample, statistics);
  const double coupled_share = CoupledShare(weights, damped.inputs, statistics);
  const bool couples = coupled_share < kWorthTheRisk;

  PricedMatrix priced;
  for (const NumberFormat& format : BlockFormatsFor(weights.columns())) {
    double error = IndependentError(sample, format, damped.inputs, statistics.probes);
    if (couples) error *= coupled_share;
    priced.errors.push_back(error + statistics.input_errors.at(format.block_size));
  }
  damped.inputs = {};

  statistics.FitAllWindows();
  priced.curvature.inputs = FactorDamped(statistics.fit.inputs, damped.damping);
  if (!couples) return priced;
  for (const Matrix& group : statistics.fit.channels)
    priced.curvature.channels.push_back(FactorChannels(group, kChannelDamping));
  return priced;
}

}  // namespace quantplan
