// Compensated rounding is greedy, and cannot make up for the weights that it clips. Coordinate
// descent on trace(E' C E H) mends some of that. With the other channels fixed, channel c minimises
// (t - s q)' H (t - s q), where t = w_c + sum over j != c of C_cj / C_cc e_j.
#include <algorithm>
#include <cmath>

#include "src/quantize/round_weights.h"
#include "src/quantize/rounding.h"

namespace quantplan {
namespace {

// Each sweep costs as much as the rounding did, and moves fewer integers than the last.
constexpr int kSweeps = 3;
constexpr int64_t kBlocks = 16;  // The channels of one block move at once.

// L L', in the original order.
Matrix Expand(const Curvature& curvature) {
  Matrix ordered(curvature.lower.rows, curvature.lower.rows);
  AddGram(curvature.lower.View(), ordered);
  Matrix whole(ordered.rows, ordered.rows);
  for (int64_t i = 0; i < ordered.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      whole(curvature.order[i], curvature.order[j]) =
          whole(curvature.order[j], curvature.order[i]) = ordered(i, j);
    }
  }
  return whole;
}

// `pull` is H (t - s q) and `response` is H q. The scale is kept if `response` is empty.
void Descend(const Matrix& h, const CodeRange& integers, std::span<float> pull,
             std::span<const float> response, std::span<int16_t> codes, float& scale) {
  double along = 0, size = 0;
  for (size_t k = 0; k < response.size(); ++k) {
    along += static_cast<double>(codes[k]) * pull[k];
    size += static_cast<double>(codes[k]) * response[k];
  }
  if (size > 0) {
    const float change = std::max(static_cast<float>(along / size), -scale / 2);
    scale += change;
    AddTo(pull, response, -change);
  }
  for (int64_t k = 0; k < h.rows; ++k) {
    const float old = codes[k];
    const float code =
        Clamp(old + std::nearbyint(pull[k] / (h(k, k) * scale)), integers.low(), integers.high());
    if (code == old) continue;
    codes[k] = static_cast<int16_t>(code);
    AddTo(pull, h.Row(k), (old - code) * scale);
  }
}

void PolishGroup(const Matrix& weights, int64_t first, int64_t count, const Matrix& h,
                 const Matrix& c, const RoundingOptions& options, RoundedWeights& rounded) {
  const int64_t length = weights.columns;
  Matrix errors(count, length);
  const auto codes = [&](int64_t i) {
    return std::span(rounded.codes).subspan((first + i) * length, length);
  };
  const auto update = [&](int64_t i) {
    for (int64_t k = 0; k < length; ++k) {
      errors(i, k) =
          weights(first + i, k) - rounded.scales[first + i] * static_cast<float>(codes(i)[k]);
    }
  };
  for (int64_t i = 0; i < count; ++i) update(i);
  const int64_t block = c.values.empty() ? count : (count + kBlocks - 1) / kBlocks;
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (int64_t begin = 0; begin < count; begin += block) {
      const int64_t rows = std::min(block, count - begin);
      Matrix stacked(2 * rows, length);  // t - s q, above q.
      if (!c.values.empty())
        Multiply(c.View().Rows(begin, rows), errors.View(), stacked.View().Rows(0, rows));
      for (int64_t i = 0; i < rows; ++i) {
        if (c.values.empty()) std::ranges::copy(errors.Row(begin + i), stacked.Row(i).begin());
        std::ranges::copy(codes(begin + i), stacked.Row(rows + i).begin());
      }
      Matrix products(2 * rows, length);
      Multiply(stacked.View(), h.View(), products.View());
      for (int64_t i = 0; i < rows; ++i) {
        Descend(
            h, options.integers, products.Row(i),
            products.Row(rows + i).first(
                options.free_scales() && rounded.scales[first + begin + i] > 2 * options.least_scale
                    ? length
                    : 0),
            codes(begin + i), rounded.scales[first + begin + i]);
        update(begin + i);
      }
    }
  }
}

}  // namespace

void Polish(const Matrix& weights, const LayerHessian& hessian, const RoundingOptions& options,
            const Workers& workers, RoundedWeights& rounded) {
  if (options.blocks.size > 0) return;
  Matrix c = Expand(hessian.channels);
  for (int64_t i = 0; i < c.rows; ++i) {
    const float diagonal = c(i, i);
    for (float& value : c.Row(i)) value /= diagonal;
  }
  const int64_t count = weights.rows / std::ssize(hessian.inputs);
  workers.For(static_cast<int>(hessian.inputs.size()), [&](int group) {
    PolishGroup(weights, group * count, count, Expand(hessian.inputs[group]), c, options, rounded);
  });
}

}  // namespace quantplan
