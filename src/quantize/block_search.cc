#include "src/quantize/block_search.h"

#include <algorithm>
#include <cmath>

#include "src/quantize/compensation.h"
#include "src/quantize/rounding.h"

namespace quantplan {
namespace {

constexpr int kGridTrials = 32;
using PerTrial = std::array<float, kGridTrials>;

// A trial's weights are step * level - offset.
struct TrialGrids {
  PerTrial steps{};
  PerTrial offsets{};
};

// The nearest float16. Below 2^-14 they are so far apart that the one towards zero would clip many
// weights, and the half spacing that is added picks the other.
float ToHalf(float value) {
  const float magnitude = std::min(std::abs(value) + 0x1p-25F, kLargestHalf);
  return std::copysign(static_cast<float>(static_cast<_Float16>(magnitude)), value);
}

float Ratio(float value, float unit) { return unit == 0 ? 0 : value / unit; }

// Replaces each step or offset by one that a group can have.
void MakeStorable(PerTrial& values, float unit, const BlockType& type) {
  if (type.has_one_group()) {
    for (float& value : values) value = ToHalf(value);
    return;
  }
  const float inverse = Ratio(1, unit);
  for (float& value : values)
    value = unit * Clamp(std::nearbyint(value * inverse), type.scales.low, type.scales.high);
}

BlockType::Range RangeToCover(std::span<const float> weights, const BlockType& type) {
  const auto [low, high] = std::ranges::minmax(weights);
  if (type.has_one_group()) return {low, high};
  return {std::min(low, 0.0F), high};  // The groups' offsets cannot be negative.
}

// The least positive step that clips nothing.
float CoveringStep(BlockType::Range weights, const BlockType& type) {
  if (type.grid == BlockGrid::kOffset) return (weights.high - weights.low) / type.levels.high;
  return std::max(weights.low / type.levels.low, weights.high / type.levels.high);
}

TrialGrids SymmetricTrials(BlockType::Range range, const BlockType& type,
                           const BlockFields& block) {
  const std::array<float, 2> covering = {CoveringStep(range, type),
                                         -CoveringStep({-range.high, -range.low}, type)};
  TrialGrids grids;
  const float lo = 0.9F;
  const float hi = 1.15F;
  for (int t = 0; t < kGridTrials; ++t)
    grids.steps[t] = covering[t % 2] * (lo + (hi - lo) * (t + 0.5F) / kGridTrials);
  MakeStorable(grids.steps, block.unit, type);
  return grids;
}

TrialGrids OffsetTrials(BlockType::Range range, const BlockType& type, const BlockFields& block) {
  const float width = range.high - range.low;
  const float lo = -0.05F;
  const float hi = 0.05F;
  TrialGrids grids;
  for (int t = 0; t < kGridTrials; ++t)
    grids.offsets[t] = width * (lo + (hi - lo) * (t + 0.5F) / kGridTrials) - range.low;
  MakeStorable(grids.offsets, block.offset_unit, type);
  for (int t = 0; t < kGridTrials; ++t) {
    const float turns = t * 0.618034F + 0.5F;
    const float top = range.high + width * (lo + (hi - lo) * (turns - std::floor(turns)));
    grids.steps[t] = (top + grids.offsets[t]) / type.levels.high;
  }
  MakeStorable(grids.steps, block.unit, type);
  return grids;
}

float NearestNonlinearLevel(float value) {
  float level = kNonlinearLevels[0];
#pragma GCC unroll 16
  for (size_t i = 1; i < kNonlinearLevels.size(); ++i) {
    const float midpoint = (kNonlinearLevels[i - 1] + kNonlinearLevels[i]) / 2;
    level = value > midpoint ? kNonlinearLevels[i] : level;
  }
  return level;
}

struct TrialResults {
  PerTrial costs;
  std::array<PerTrial, kLargestGroup> levels;
};

template <typename Nearest>
TrialResults RoundOnTrials(const BlockGroup& group, const TrialGrids& grids, Nearest nearest) {
  PerTrial inverse_steps;
  for (int t = 0; t < kGridTrials; ++t) inverse_steps[t] = Ratio(1, grids.steps[t]);
  TrialResults results;
  results.costs.fill(0);
  alignas(32) std::array<float, kLargestGroup * kGridTrials> errors{};
  const MatrixView run(errors.data(), std::ssize(group.targets), kGridTrials);
  RoundRun(group.lower, group.begin, run, [&](int64_t k, float* error) {
    const float target = group.targets[k - group.begin];
    const float inverse = 1 / group.lower(k, k);
    // Against the first pivot, so that the squares stay in range whatever the size of H.
    const float pivot = group.lower(k, k) / group.lower(group.begin, group.begin);
    PerTrial& levels = results.levels[k - group.begin];
#pragma omp simd
    for (int t = 0; t < kGridTrials; ++t) {
      const float wanted = target + error[t] * inverse;
      const float level = nearest((wanted + grids.offsets[t]) * inverse_steps[t]);
      const float value = level * grids.steps[t] - grids.offsets[t];
      const float miss = pivot * (wanted - value);
      results.costs[t] += miss * miss;
      error[t] = target - value;
      levels[t] = level;
    }
  });
  return results;
}

TrialResults RoundOnTrials(const BlockGroup& group, const TrialGrids& grids,
                           const BlockType& type) {
  if (type.grid == BlockGrid::kNonlinear)
    return RoundOnTrials(group, grids, [](float x) { return NearestNonlinearLevel(x); });
  return RoundOnTrials(group, grids, [levels = type.levels](float x) {
    return Clamp(std::nearbyint(x), levels.low, levels.high);
  });
}

}  // namespace

void ChooseUnits(std::span<const float> weights, const BlockType& type, BlockFields& block) {
  if (type.has_one_group()) return;
  float step = 0;
  float offset = 0;
  for (int start = 0; start < type.block_size; start += type.group_size) {
    const BlockType::Range range = RangeToCover(weights.subspan(start, type.group_size), type);
    step = std::max(step, CoveringStep(range, type));
    offset = std::max(offset, -range.low);
  }
  block.unit = ToHalf(step / type.scales.high);
  block.offset_unit = ToHalf(offset / type.scales.high);
}

void RoundGroup(const BlockGroup& group, const BlockType& type, BlockFields& block) {
  const BlockType::Range range = RangeToCover(group.targets, type);
  const TrialGrids grids = type.grid == BlockGrid::kOffset ? OffsetTrials(range, type, block)
                                                           : SymmetricTrials(range, type, block);
  const TrialResults results = RoundOnTrials(group, grids, type);
  const auto best = std::ranges::min_element(results.costs) - results.costs.begin();

  if (type.has_one_group()) {
    block.unit = grids.steps[best];
    block.offset_unit = grids.offsets[best];
  }
  const int index = group.positions[0] % type.block_size / type.group_size;
  block.scales[index] = static_cast<int8_t>(std::nearbyint(Ratio(grids.steps[best], block.unit)));
  block.offsets[index] =
      static_cast<int8_t>(std::nearbyint(Ratio(grids.offsets[best], block.offset_unit)));
  for (int i = 0; i < type.group_size; ++i) {
    block.levels[group.positions[i] & (type.block_size - 1)] =
        static_cast<int8_t>(results.levels[i][best]);
  }
}

}  // namespace quantplan
