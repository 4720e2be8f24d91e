#include "src/quantize/rounding_options.h"

#include <algorithm>
#include <bit>

namespace quantplan {
namespace {

// The least float16 that is no smaller, or else the largest there is.
float Float16Above(float value) {
  constexpr float kLargest = 65504;
  const auto nearest = static_cast<_Float16>(std::min(value, kLargest));
  if (nearest >= std::min(value, kLargest)) return nearest;
  return std::bit_cast<_Float16>(static_cast<uint16_t>(std::bit_cast<uint16_t>(nearest) + 1));
}

}  // namespace

Blocks BlocksOf(const Weight& weight, const NumberFormat& format) {
  if (format.block_size == 0) return {};
  const int64_t inputs = weight.shape[weight.block_axis()];
  const int64_t taps = weight.elements() / (weight.channels() * inputs);
  return {format.block_size, taps, ((inputs - 1) / format.block_size + 1) * taps};
}

float RoundingOptions::Legal(float scale) const {
  scale = std::max(scale, least_scale);
  if (power_of_two) scale = PowerOfTwoAbove(scale);
  return scale_bits == 16 ? Float16Above(scale) : scale;
}

NumberFormat WeightFormat(const Target& target, const Weight& weight, int bits) {
  NumberFormat format = FormatOfWidth(bits);
  if (bits <= 8 && target.ScalesByChannel(weight.kind, bits)) format.block_size = weight.block_size;
  return format;
}

RoundingOptions RoundingFor(const Target& target, const Weight& weight, const NumberFormat& format,
                            int scale_trials) {
  const int bits = format.bits;
  const bool halved = target.reduced_range && weight.SaturatesIfSigned(bits, format.block_size);
  RoundingOptions options{.integers = {halved ? bits - 1 : bits, true,
                                       bits >= target.narrow_range_from_bits, target.rounding},
                          .per_channel = target.ScalesByChannel(weight.kind, bits),
                          .scale_trials = scale_trials,
                          .power_of_two = target.power_of_two_weights,
                          .least_scale = static_cast<float>(target.least_scale)};
  options.blocks = BlocksOf(weight, format);
  if (format.block_size > 0) options.scale_bits = weight.block_scale_bits;
  return options;
}

}  // namespace quantplan
