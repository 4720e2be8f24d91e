#include "src/quantize/round_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/passes/weight_layout.h"
#include "src/quantize/compensation.h"
#include "src/quantize/coupled_rows.h"
#include "src/quantize/rounding.h"

namespace quantplan {
namespace {

// Errors are passed on a block at a time, so that most of the work is matrix products. Inputs go in
// blocks of the first size, and coupled channels in as many blocks as the last.
constexpr int64_t kInputsPerBlock = 32;
constexpr int64_t kChannelsPerTask = 16;
constexpr int64_t kChannelBlocks = 16;

// Each column of `targets` is one channel's weights in the curvature's order, and `steps` holds the
// scale of each. Replaces the targets by the codes, and returns each column's error.
std::vector<float> RoundColumns(const Matrix& lower, const CodeRange& integers,
                                const std::vector<const float*>& steps, Matrix& targets) {
  const int64_t width = targets.columns;
  const auto low = static_cast<float>(integers.low());
  const auto high = static_cast<float>(integers.high());
  Matrix errors(targets.rows, width);
  std::vector<float> cost(width);
  for (int64_t end = targets.rows; end > 0; end -= kInputsPerBlock) {
    const int64_t begin = std::max<int64_t>(0, end - kInputsPerBlock);
    AddPulls(lower, begin, end, targets.rows, errors);
    RoundRun(lower, begin, errors.View().Rows(begin, end - begin), [&](int64_t k, float* error) {
      float* target = &targets(k, 0);
      const float* step = steps[k];
      const float pivot = lower(k, k);
      const float inverse = 1 / pivot;
      WithRounding(integers.rounding, [&](auto round) {
#pragma omp simd
        for (int64_t c = 0; c < width; ++c) {
          const float wanted = target[c] + error[c] * inverse;
          const float code = Clamp(round(wanted / step[c]), low, high);
          const float miss = pivot * (wanted - code * step[c]);
          cost[c] += miss * miss;
          error[c] = target[c] - code * step[c];
          target[c] = code;
        }
      });
    });
  }
  return cost;
}

// Compensation pushes weights outwards, so it wants a wider grid than nearest rounding does.
float TrialFactor(int trial, int trials) {
  return trials == 1 ? 1
                     : 0.95F + 0.4F * static_cast<float>(trial) / static_cast<float>(trials - 1);
}

// Rounds the rows of `targets`, which are those of `channels`, each at the best of its trials.
void RoundChannels(const Matrix& targets, std::span<const int> channels, const Curvature& curvature,
                   int trials, const CodeRange& integers, RoundedWeights& rounded) {
  const Blocks& blocks = rounded.blocks;
  Matrix columns(targets.columns, targets.rows * trials);
  Matrix scales(blocks.count, columns.columns);
  for (int64_t b = 0; b < scales.rows; ++b) {
    for (int64_t c = 0; c < scales.columns; ++c) {
      scales(b, c) = rounded.scales[channels[c / trials] * blocks.count + b] *
                     TrialFactor(static_cast<int>(c % trials), trials);
    }
  }
  std::vector<const float*> steps(columns.rows);
  for (int64_t k = 0; k < columns.rows; ++k) {
    steps[k] = &scales(blocks.Of(curvature.order[k]), 0);
    for (int64_t i = 0; i < targets.rows; ++i) {
      std::fill_n(&columns(k, i * trials), trials, targets(i, curvature.order[k]));
    }
  }
  const std::vector<float> cost = RoundColumns(curvature.lower, integers, steps, columns);
  for (int64_t i = 0; i < targets.rows; ++i) {
    const auto best = std::min_element(&cost[i * trials], &cost[i * trials] + trials) - cost.data();
    for (int64_t b = 0; b < scales.rows; ++b)
      rounded.scales[channels[i] * blocks.count + b] = scales(b, best);
    int16_t* codes = &rounded.codes[channels[i] * targets.columns];
    for (int64_t k = 0; k < targets.columns; ++k)
      codes[curvature.order[k]] = static_cast<int16_t>(columns(k, best));
  }
}

Matrix RowsOf(const Matrix& weights, std::span<const int> channels) {
  Matrix rows(std::ssize(channels), weights.columns);
  for (int64_t i = 0; i < rows.rows; ++i)
    std::ranges::copy(weights.Row(channels[i]), rows.Row(i).begin());
  return rows;
}

void RoundIndependently(const Matrix& weights, const std::vector<Curvature>& groups, int trials,
                        const CodeRange& integers, const Workers& workers,
                        RoundedWeights& rounded) {
  const int64_t per_group = weights.rows / std::ssize(groups);
  const int64_t per_task = kChannelsPerTask * (trials < 4 ? 4 : 1);
  const int64_t tasks_per_group = (per_group + per_task - 1) / per_task;
  workers.For(static_cast<int>(tasks_per_group * std::ssize(groups)), [&](int task) {
    const int64_t group = task / tasks_per_group;
    const int64_t offset = task % tasks_per_group * per_task;
    std::vector<int> channels(std::min(per_task, per_group - offset));
    std::iota(channels.begin(), channels.end(), group * per_group + offset);
    RoundChannels(RowsOf(weights, channels), channels, groups[group], trials, integers, rounded);
  });
}

}  // namespace

// The same recursion across channels, a block at a time: with C = L L', the errors E of the
// channels already rounded move the targets of block B by inverse(L_BB') L_EB' E.
void RoundCoupled(const Matrix& weights, const Curvature& channels, const RowRounder& round) {
  const int64_t block = (weights.rows + kChannelBlocks - 1) / kChannelBlocks;
  const Matrix& lower = channels.lower;
  Matrix errors(weights.rows, weights.columns);
  for (int64_t end = weights.rows; end > 0; end -= block) {
    const int64_t begin = std::max<int64_t>(0, end - block);
    const auto rows = std::span(channels.order).subspan(begin, end - begin);
    Matrix targets(end - begin, weights.columns);
    Multiply(lower.View().Rows(end, weights.rows - end).Columns(begin, end - begin).T(),
             errors.View().Rows(end, weights.rows - end), targets.View());
    for (int64_t i = targets.rows - 1; i >= 0; --i) {
      for (float& pull : targets.Row(i)) pull /= lower(begin + i, begin + i);
      for (int64_t j = 0; j < i; ++j)
        AddTo(targets.Row(j), targets.Row(i), -lower(begin + i, begin + j));
    }
    Matrix lost = RowsOf(weights, rows);
    AddTo(targets.values, lost.values);
    AddTo(lost.values, round(targets, rows).values, -1);
    std::ranges::copy(lost.values, &errors(begin, 0));
  }
}

Matrix RoundedWeights::Dequantized() const {
  Matrix weights(rows(), std::ssize(codes) / rows());
  for (int64_t row = 0; row < weights.rows; ++row) codec->decode(*this, row, weights.Row(row));
  return weights;
}

Tensor RoundedWeights::Dequantized(const Weight& weight) const {
  return Tensor::Floats(weight.shape,
                        FromChannelRows(Dequantized().values, weight.shape, weight.axis));
}

RoundedWeights RoundCompensated(const Matrix& weights, const LayerHessian& hessian,
                                const std::vector<float>& scales, const RoundingOptions& options,
                                const Workers& workers) {
  const bool may_vary = options.free_scales() && options.integers.bits < 8 &&
                        std::ranges::min(scales) * 0.9 > options.least_scale;
  const int trials = may_vary ? options.scale_trials : 1;
  const bool coupled = !hessian.channels.order.empty();
  RoundedWeights rounded{std::vector<int16_t>(weights.values.size()), scales, {}, options.blocks};
  if (trials > 1 || !coupled)
    RoundIndependently(weights, hessian.inputs, trials, options.integers, workers, rounded);
  if (!coupled) return rounded;

  RoundCoupled(weights, hessian.channels, [&](const Matrix& targets, std::span<const int> rows) {
    RoundChannels(targets, rows, hessian.inputs[0], 1, options.integers, rounded);
    Matrix values(targets.rows, targets.columns);
    for (int64_t i = 0; i < values.rows; ++i)
      rounded.codec->decode(rounded, rows[i], values.Row(i));
    return values;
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
