#include "src/quantize/grid.h"

#include <algorithm>
#include <cmath>

#include "src/quantize/rounding.h"

namespace quantplan {
namespace {

// Below this, the product of two scales that a bias needs would not be a normal float.
constexpr float kLeastScale = 1e-18F;

float UsableScale(float scale) { return scale == 0 ? 1 : std::max(scale, kLeastScale); }

}  // namespace

float Round(float value, Rounding rounding) {
  return WithRounding(rounding, [&](auto round) { return round(value); });
}

float PowerOfTwoAbove(float value) {
  int exponent = 0;
  return std::frexp(value, &exponent) == 0.5F ? value : std::ldexp(1.0F, exponent);
}

Quantizer Quantizer::Affine(const CodeRange& integers, float low, float high) {
  low = std::min(low, 0.0F);
  high = std::max(high, 0.0F);
  const float scale =
      UsableScale((high - low) / static_cast<float>(integers.high() - integers.low()));
  return {integers, scale, integers.low() + static_cast<int32_t>(std::nearbyint(-low / scale))};
}

Quantizer Quantizer::Symmetric(const CodeRange& integers, float low, float high) {
  const float below = integers.low() < 0 ? low / static_cast<float>(integers.low()) : 0;
  return {integers,
          UsableScale(std::max({below, high / static_cast<float>(integers.high()), 0.0F}))};
}

int32_t Quantizer::Quantize(float value) const {
  const float code = Round(value / scale, integers.rounding) + static_cast<float>(zero_point);
  return static_cast<int32_t>(Clamp(code, integers.low(), integers.high()));
}

void Quantizer::Snap(std::span<float> values) const {
  const float step = scale;
  const auto low = static_cast<float>(integers.low() - zero_point);
  const auto high = static_cast<float>(integers.high() - zero_point);
  WithRounding(integers.rounding, [&](auto round) {
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = step * Clamp(round(values[i] / step), low, high);
  });
}

float Quantizer::WeightedError(std::span<const float> values, const float* weights) const {
  const float inverse = 1 / scale;
  const auto low = static_cast<float>(integers.low() - zero_point);
  const auto high = static_cast<float>(integers.high() - zero_point);
  return scale * WithRounding(integers.rounding, [&](auto round) {
           float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
           for (size_t i = 0; i < values.size(); ++i) {
             const float steps = values[i] * inverse;
             sum += weights[i] * (Clamp(round(steps), low, high) - steps);
           }
           return sum;
         });
}

std::vector<uint8_t> Pack(std::span<const int32_t> codes, int bits) {
  std::vector<uint8_t> bytes((codes.size() * bits + 7) / 8);
  for (size_t at = 0; const int32_t code : codes) {
    uint32_t field = (code & ((1U << bits) - 1)) << (at % 8);
    for (size_t byte = at / 8; field != 0; field >>= 8) bytes[byte++] |= field & 0xFF;
    at += bits;
  }
  return bytes;
}

}  // namespace quantplan
