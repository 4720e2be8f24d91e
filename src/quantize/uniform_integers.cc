// The codec of int2 to int16: a weight is its scale times a whole number.
#include <algorithm>
#include <cmath>

#include "src/quantize/round_weights.h"
#include "src/quantize/rounding.h"

namespace quantplan {
namespace {

float SquaredError(std::span<const float> weights, float scale, const CodeRange& integers) {
  const float inverse = 1 / scale;
  const auto low = static_cast<float>(integers.low());
  const auto high = static_cast<float>(integers.high());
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

float SearchScale(std::span<const float> weights, const RoundingOptions& options) {
  const CodeRange& integers = options.integers;
  const auto [low, high] = std::ranges::minmax(weights);
  float scale = options.Legal(Quantizer::Symmetric(integers, low, high).scale);
  // Clipping pays only on coarse grids, or where the next scale up is twice as large.
  const int trials = options.power_of_two ? 4
                     : integers.bits <= 4 ? 24
                     : integers.bits <= 6 ? 12
                                          : 1;
  const float shrink = options.power_of_two ? 0.5F : integers.bits <= 3 ? 0.93F : 0.965F;
  std::pair best(INFINITY, scale);
  for (int i = 0; trials > 1 && i < trials && scale >= options.least_scale; ++i) {
    const float stored = options.Legal(scale);
    best = std::min(best, std::pair(SquaredError(weights, stored, integers), stored));
    scale *= shrink;
  }
  return best.second;
}

// One for each weight of a row.
void SpreadScales(const RoundedWeights& rounded, int64_t row, std::span<float> scales) {
  const Blocks& blocks = rounded.blocks;
  const float* own = &rounded.scales[row * blocks.count];
  if (blocks.taps > 1) {
    for (int64_t k = 0; k < std::ssize(scales); ++k) scales[k] = own[blocks.Of(k)];
    return;
  }
  const int64_t run = blocks.size == 0 ? std::ssize(scales) : blocks.size;
  for (int64_t k = 0; k < std::ssize(scales); k += run) {
    std::fill_n(&scales[k], std::min(run, std::ssize(scales) - k), *own++);
  }
}

// The weights of one of a row's blocks. Where they do not lie side by side, `gathered` holds them.
std::span<const float> BlockOf(std::span<const float> row, const Blocks& blocks, int64_t block,
                               std::vector<float>& gathered) {
  if (blocks.size == 0) return row;
  const int64_t span = blocks.size * blocks.taps;
  const int64_t begin = block / blocks.taps * span;
  const int64_t end = std::min(begin + span, std::ssize(row));
  if (blocks.taps == 1) return row.subspan(begin, end - begin);
  gathered.clear();
  for (int64_t k = begin + block % blocks.taps; k < end; k += blocks.taps)
    gathered.push_back(row[k]);
  return gathered;
}

std::vector<float> SearchScales(const Matrix& weights, const RoundingOptions& options,
                                const Workers& workers) {
  const Blocks& blocks = options.blocks;
  std::vector<float> scales(weights.rows * blocks.count);
  if (!options.per_channel) {
    std::ranges::fill(scales, SearchScale(weights.values, options));
    return scales;
  }
  // An empty channel fits any scale. One like the others' keeps its bias precise.
  const float usual = options.Legal(
      Quantizer::Symmetric(options.integers, 0, LargestMagnitude(weights.values)).scale);
  workers.For(static_cast<int>(weights.rows), [&](int row) {
    std::vector<float> gathered;
    for (int64_t b = 0; b < blocks.count; ++b) {
      const std::span<const float> values = BlockOf(weights.Row(row), blocks, b, gathered);
      scales[row * blocks.count + b] =
          LargestMagnitude(values) == 0 ? usual : SearchScale(values, options);
    }
  });
  return scales;
}

RoundedWeights RoundNearest(const Matrix& weights, std::vector<float> scales,
                            const RoundingOptions& options) {
  const CodeRange& integers = options.integers;
  RoundedWeights rounded{
      std::vector<int16_t>(weights.values.size()), std::move(scales), {}, options.blocks};
  const auto low = static_cast<float>(integers.low());
  const auto high = static_cast<float>(integers.high());
  std::vector<float> steps(weights.columns);
  for (int64_t row = 0; row < weights.rows; ++row) {
    SpreadScales(rounded, row, steps);
    const std::span<const float> values = weights.Row(row);
    int16_t* codes = &rounded.codes[row * weights.columns];
    WithRounding(integers.rounding, [&](auto round) {
#pragma omp simd
      for (size_t k = 0; k < values.size(); ++k) {
        codes[k] = static_cast<int16_t>(Clamp(round(values[k] / steps[k]), low, high));
      }
    });
  }
  return rounded;
}

void DecodeRow(const RoundedWeights& rounded, int64_t row, std::span<float> values) {
  SpreadScales(rounded, row, values);
  const int16_t* own = &rounded.codes[row * values.size()];
#pragma omp simd
  for (size_t k = 0; k < values.size(); ++k) values[k] *= static_cast<float>(own[k]);
}

}  // namespace

const Codec kUniformIntegers = {SearchScales, RoundNearest, DecodeRow, Pack};

}  // namespace quantplan
