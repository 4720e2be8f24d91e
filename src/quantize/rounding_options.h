// What a target allows the scales and the integers of one weight.
#pragma once

#include "src/quantize/grid.h"
#include "src/quantize/number_format.h"

namespace quantplan {

// How a channel's weights, as [inputs, taps], are cut into blocks of inputs with a scale each.
struct Blocks {
  int64_t size = 0;  // 0 if the channel has one scale.
  int64_t taps = 1;
  int64_t count = 1;

  [[nodiscard]] int64_t Of(int64_t k) const {
    return size == 0 ? 0 : k / (size * taps) * taps + k % taps;
  }
};

Blocks BlocksOf(const Weight& weight, const NumberFormat& format);

struct RoundingOptions {
  CodeRange integers;
  bool per_channel = true;
  // How many scales compensated rounding tries.
  int scale_trials = 1;
  Blocks blocks;
  bool power_of_two = false;
  float least_scale = 0;
  int scale_bits = kFloatBits;  // Or 16, for float16.

  // Whether each channel has one scale, which may be any number.
  [[nodiscard]] bool free_scales() const {
    return per_channel && !power_of_two && blocks.size == 0;
  }
  [[nodiscard]] int64_t ScaleCount(const Weight& weight) const {
    return per_channel ? weight.channels() * blocks.count : 1;
  }
  // The least legal scale that is no finer.
  [[nodiscard]] float Legal(float scale) const;
};

// What a width means for one weight on a target, which may give it blocks.
NumberFormat WeightFormat(const Target& target, const Weight& weight, int bits);

// What the target allows this weight in this format.
RoundingOptions RoundingFor(const Target& target, const Weight& weight, const NumberFormat& format,
                            int scale_trials = 1);

}  // namespace quantplan
