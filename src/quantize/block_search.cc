#include "src/quantize/block_search.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "src/quantize/compensation.h"
#include "src/quantize/rounding.h"

namespace quantplan {
namespace {

// These constants were chosen on twelve layers of SmolLM2, by the error on text that the curvature
// had not seen. Twice the trials would lower it by 3% at most, and for most types by under 1%.
constexpr int kGridTrials = 32;
// A symmetric grid is tried from so many steps narrower than its weights, to a share wider.
constexpr float kSymmetricClipping = 2.4F;
constexpr float kSymmetricSlack = 0.13F;
// The same for each end of a grid with an offset.
constexpr float kEndClipping = 0.9F;
constexpr float kEndSlack = 0.04F;
// Compensation pushes weights outwards, after their block's units have been fixed.
constexpr float kUnitHeadroom = 1.1F;

using PerTrial = std::array<float, kGridTrials>;

// A trial's weights are step * level - offset.
struct alignas(64) TrialGrids {
  PerTrial steps{};
  PerTrial offsets{};
};

// The nearest float16. Below 2^-14 they are so far apart that the one towards zero would clip many
// weights, and the half spacing that is added picks the other.
float ToHalf(float value) {
  const float magnitude = std::min(std::abs(value) + 0x1p-25F, kLargestHalf);
  return std::copysign(static_cast<float>(static_cast<_Float16>(magnitude)), value);
}

float RatioOrZero(float value, float unit) { return unit == 0 ? 0 : value / unit; }

// Replaces each step or offset by one that a group can have.
void MakeStorable(PerTrial& values, float unit, const BlockType& type) {
  if (type.has_one_group()) {
    for (float& value : values) value = ToHalf(value);
    return;
  }
  const float inverse = RatioOrZero(1, unit);
  for (float& value : values) {
    // Away from zero, or a group of small weights could be left with a step of 0.
    const float scale = std::copysign(std::ceil(std::abs(value * inverse)), value);
    value = unit * Clamp(scale, type.scales.low, type.scales.high);
  }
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

// Fractions that cover (0, 1) evenly.
float EvenFraction(int trial) { return (static_cast<float>(trial) + 0.5F) / kGridTrials; }

// The same in a scattered order, so that pairs of the two cover a square evenly.
float ScatteredFraction(int trial) {
  const float turns = static_cast<float>(trial) * std::numbers::phi_v<float> + 0.5F;
  return turns - std::floor(turns);
}

// The share of the weights' range that a grid adds to it, or clips if negative.
float GridMargin(float clipping, float slack, float fraction, const BlockType& type) {
  const float least = -clipping / static_cast<float>(1 << type.bits);
  return least + (slack - least) * fraction;
}

// The levels reach further below zero than above, so a negative step gives another grid.
TrialGrids SymmetricTrials(BlockType::Range range, const BlockType& type,
                           const BlockFields& block) {
  const std::array<float, 2> covering = {CoveringStep(range, type),
                                         -CoveringStep({-range.high, -range.low}, type)};
  TrialGrids grids;
  for (int t = 0; t < kGridTrials; ++t) {
    const float margin = GridMargin(kSymmetricClipping, kSymmetricSlack, EvenFraction(t), type);
    grids.steps[t] = covering[t % 2] * (1 + margin);
  }
  MakeStorable(grids.steps, block.unit, type);
  return grids;
}

// The offset is made storable first, so that the step can make up for its rounding.
TrialGrids OffsetTrials(BlockType::Range range, const BlockType& type, const BlockFields& block) {
  const float width = range.high - range.low;
  TrialGrids grids;
  for (int t = 0; t < kGridTrials; ++t)
    grids.offsets[t] =
        width * GridMargin(kEndClipping, kEndSlack, EvenFraction(t), type) - range.low;
  MakeStorable(grids.offsets, block.offset_unit, type);
  for (int t = 0; t < kGridTrials; ++t) {
    const float margin = GridMargin(kEndClipping, kEndSlack, ScatteredFraction(t), type);
    grids.steps[t] = (range.high + width * margin + grids.offsets[t]) / type.levels.high;
  }
  MakeStorable(grids.steps, block.unit, type);
  return grids;
}

// Adds up the gaps whose middle lies below the value. In integers, that vectorises well.
float NearestNonlinearLevel(float value) {
  auto level = static_cast<int>(kNonlinearLevels[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < kNonlinearLevels.size(); ++i) {
    const float gap = kNonlinearLevels[i] - kNonlinearLevels[i - 1];
    const bool is_past = value > kNonlinearLevels[i] - gap / 2;
    level += static_cast<int>(gap) & -static_cast<int>(is_past);
  }
  return static_cast<float>(level);
}

struct alignas(64) TrialResults {
  PerTrial costs;  // In proportion to the group's terms of e' H e.
  std::array<PerTrial, kLargestGroup> levels;
};

// The trials are the columns of the recursion, so they fill the vector lanes.
template <typename Nearest>
TrialResults RoundOnTrials(const BlockGroup& group, const TrialGrids& grids, Nearest nearest) {
  alignas(64) PerTrial inverse_steps;
  for (int t = 0; t < kGridTrials; ++t) inverse_steps[t] = RatioOrZero(1, grids.steps[t]);
  TrialResults results;
  results.costs.fill(0);
  alignas(64) std::array<float, kLargestGroup * kGridTrials> errors{};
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
    // Up to zero, so that even equal weights have a step to make up for their offset's rounding.
    step = std::max(step, CoveringStep({range.low, std::max(range.high, 0.0F)}, type));
    offset = std::max(offset, -range.low);
  }
  block.unit = ToHalf(kUnitHeadroom * step / type.scales.high);
  block.offset_unit = ToHalf(kUnitHeadroom * offset / type.scales.high);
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
  const int block_start = group.positions[0] / type.block_size * type.block_size;
  const int index = (group.positions[0] - block_start) / type.group_size;
  block.scales[index] =
      static_cast<int8_t>(std::nearbyint(RatioOrZero(grids.steps[best], block.unit)));
  block.offsets[index] =
      static_cast<int8_t>(std::nearbyint(RatioOrZero(grids.offsets[best], block.offset_unit)));
  for (int i = 0; i < type.group_size; ++i) {
    block.levels[group.positions[i] - block_start] = static_cast<int8_t>(results.levels[i][best]);
  }
}

}  // namespace quantplan
