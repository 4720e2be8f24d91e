#include "src/quantize/round_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/quantize/rounding.h"

namespace quantplan {
namespace {

constexpr int64_t kInputsPerBlock = 32;
constexpr int64_t kChannelsPerTask = 16;

float SquaredError(std::span<const float> weights, float scale, const Format& format) {
  const float inverse = 1 / scale;
  const auto low = static_cast<float>(format.low());
  const auto high = static_cast<float>(format.high());
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < weights.size(); ++i) {
 const float weight = weights[i];
    // Ties cost the same whichever way they go.
    const float error = Clamp(std::nearbyint(weight * inverse), low, high) * scale - weight;
    sum += error * error;
  }
  return sum;
}

float SearchScale(std::span<const float> weights, const Format& format, float least) {
  const auto [low, high] = std::ranges::minmax(weights);
  const float covering = std::max(Quantizer::Symmetric(format, low, high).scale, least);
  // Clipping pays only on coarse grids.
  const int trials = format.bits <= 4 ? 24 : format.bits <= 6 ? 12 : 1;
  const float shrink = format.bits <= 3 ? 0.93F : 0.965F;
  std::pair best(INFINITY, covering);
  float scale = covering;
  for (int i = 0; i < trials && scale >= least; ++i, scale *= shrink) {
    best = std::min(best, std::pair(SquaredError(weights, scale, format), scale));
  }
  return best.second;
}

// Each column of `targets` is one channel's weights in steps of one scale, in the curvature's
// order. With H = L L', the error e' H e is the sum over k of (sum over j >= k of L_jk e_j)^2.
// Going from the last input to the first, term k has one unknown left, and rounding makes it least.
// Replaces the targets by the codes, and returns each column's error in squared steps.
std::vector<float> RoundColumns(const Matrix& lower, const Format& format, Matrix& targets) {
  const int64_t width = targets.columns;
  const auto low = static_cast<float>(format.low());
  const auto high = static_cast<float>(format.high());
  Matrix errors(targets.rows, width);  // Row k holds the pull on input k until it is rounded.
  std::vector<float> cost(width);
  for (int64_t end = targets.rows; end > 0; end -= kInputsPerBlock) {
    const int64_t begin = std::max<int64_t>(0, end - kInputsPerBlock);
    const int64_t later = targets.rows - end;
    Multiply(lower.View().Rows(end, later).Columns(begin, end - begin).T(),
             errors.View().Rows(end, later), errors.View().Rows(begin, end - begin));
    for (int64_t k = end - 1; k >= begin; --k) {
      float* target = &targets(k, 0);
      float* error = &errors(k, 0);
      const float pivot = lower(k, k);
      WithRounding(format.rounding, [&](auto round) {
#pragma omp simd
        for (int64_t c = 0; c < width; ++c) {
          const float wanted = target[c] + error[c] / pivot;
          const float code = Clamp(round(wanted), low, high);
          cost[c] += pivot * (wanted - code) * pivot * (wanted - code);
          error[c] = target[c] - code;
          target[c] = code;
        }
      });
      for (int64_t j = begin; j < k; ++j) {
        float* pull = &errors(j, 0);
        const float coupling = lower(k, j);
#pragma omp simd
        for (int64_t c = 0; c < width; ++c) pull[c] += coupling * error[c];
      }
    }
  }
  return cost;
}

// Compensation pushes weights outwards, so it wants a wider grid than nearest rounding does.
float TrialFactor(int trial, int trials) {
  return trials == 1 ? 1 : 0.9F + 0.4F * static_cast<float>(trial) / static_cast<float>(trials - 1);
}

}  // namespace

Matrix RoundedWeights::Dequantized() const {
  Matrix weights(std::ssize(scales), std::ssize(codes) / std::ssize(scales));
  for (int64_t row = 0; row < weights.rows; ++row) {
    const auto row_codes = std::span(codes).subspan(row * weights.columns, weights.columns);
    std::ranges::transform(row_codes, weights.Row(row).begin(),
                           [scale = scales[row]](float code) { return scale * code; });
  }
  return weights;
}

RoundedWeights RoundNearest(const Matrix& weights, const RoundingOptions& options) {
  std::vector<float> least = options.least_scales;
  least.resize(weights.rows);
  RoundedWeights rounded{std::vector<int16_t>(weights.values.size())};
  if (!options.per_channel) {
    rounded.scales.assign(weights.rows,
                          SearchScale(weights.values, options.format, std::ranges::max(least)));
  }
  const auto low = static_cast<float>(options.format.low());
  const auto high = static_cast<float>(options.format.high());
  for (int64_t row = 0; row < weights.rows; ++row) {
    const std::span<const float> values = weights.Row(row);
    if (options.per_channel) {
      // An empty channel fits any scale. A fine one keeps its bias precise.
      const bool empty = LargestMagnitude(values) == 0;
      rounded.scales.push_back(
          SearchScale(empty ? weights.values : values, options.format, least[row]));
    }
    const float scale = rounded.scales[row];
    int16_t* codes = &rounded.codes[row * weights.columns];
    WithRounding(options.format.rounding, [&](auto round) {
#pragma omp simd
      for (size_t k = 0; k < values.size(); ++k) {
        codes[k] = static_cast<int16_t>(Clamp(round(values[k] / scale), low, high));
      }
    });
  }
  return rounded;
}

RoundedWeights RoundCompensated(const Matrix& weights, const std::vector<Curvature>& groups,
                                const std::vector<float>& scales, const RoundingOptions& options,
                                const Workers& workers) {
  const int trials = options.per_channel && options.format.bits < 8 ? options.scale_trials : 1;
  const int64_t per_group = weights.rows / std::ssize(groups);
  const int64_t per_task = kChannelsPerTask * (trials < 4 ? 4 : 1);
  const int64_t tasks_per_group = (per_group + per_task - 1) / per_task;
  RoundedWeights rounded{std::vector<int16_t>(weights.values.size()), scales};

  workers.For(static_cast<int>(tasks_per_group * std::ssize(groups)), [&](int task) {
    const Curvature& curvature = groups[task / tasks_per_group];
    const int64_t offset = task % tasks_per_group * per_task;
    const int64_t first = task / tasks_per_group * per_group + offset;
    const int64_t count = std::min(per_task, per_group - offset);

    Matrix ordered(count * trials, weights.columns);
    std::vector<float> trial_scales(ordered.rows);
    for (int64_t c = 0; c < ordered.rows; ++c) {
      const int64_t row = first + c / trials;
      const bool bounded = options.per_channel && !options.least_scales.empty();
      trial_scales[c] = std::max(scales[row] * TrialFactor(static_cast<int>(c % trials), trials),
                                 bounded ? options.least_scales[row] : 0);
      const float inverse = 1 / trial_scales[c];
      for (int64_t k = 0; k < weights.columns; ++k)
        ordered(c, k) = weights(row, curvature.order[k]) * inverse;
    }
    Matrix columns = ordered.Transposed();
    std::vector<float> cost = RoundColumns(curvature.lower, options.format, columns);
    for (int64_t c = 0; c < columns.columns; ++c) cost[c] *= trial_scales[c] * trial_scales[c];

    for (int64_t i = 0; i < count; ++i) {
      const auto best =
          std::min_element(&cost[i * trials], &cost[i * trials] + trials) - cost.data();
      rounded.scales[first + i] = trial_scales[best];
      int16_t* codes = &rounded.codes[(first + i) * weights.columns];
      for (int64_t k = 0; k < weights.columns; ++k) {
        codes[curvature.order[k]] = static_cast<int16_t>(columns(k, best));
      }
    }
  });
  return rounded;
}

std::vector<float> BiasCorrection(const Matrix& weights, const RoundedWeights& rounded,
                                  const std::vector<float>& mean_patch) {
  Matrix lost = weights;
  AddTo(lost.values, rounded.Dequantized().values, -1);
  const int64_t per_group = weights.rows * weights.columns / std::ssize(mean_patch);
  std::vector<float> change(weights.rows);
  for (int64_t row = 0; row < weights.rows; ++row) {
    change[row] =
        Dot(lost.Row(row), std::span(mean_patch).subspan(row / per_group * weights.columns));
  }
  return change;
}

}  // namespace quantplan
