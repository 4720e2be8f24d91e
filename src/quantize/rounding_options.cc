#include "src/quantize/rounding_options.h"

#include <algorithm>

namespace quantplan {

float RoundingOptions::Legal(float scale) const {
  scale = std::max(scale, least_scale);
  return power_of_two ? PowerOfTwoAbove(scale) : scale;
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
  if (format.block_size > 0) {
    const int64_t inputs = weight.shape[weight.block_axis()];
    const int64_t taps = weight.elements() / (weight.channels() * inputs);
    options.blocks = {format.block_size, taps, ((inputs - 1) / format.block_size + 1) * taps};
  }
  return options;
}

}  // namespace quantplan
