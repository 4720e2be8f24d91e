// A grid holds the values scale * (q - zero_point), for whole q from low to high.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "src/model/tensor.h"
#include "src/targets/target.h"

namespace quantplan {

float Round(float value, Rounding rounding);

// The least power of two that is no smaller.
float PowerOfTwoAbove(float value);

// The whole numbers that a tensor may hold, and how a value is rounded to one.
struct CodeRange {
  int bits = 8;
  bool is_signed = true;
  bool narrow = false;  // Leaves out the lowest integer, which makes a signed range symmetric.
  Rounding rounding = Rounding::kHalfToEven;

  [[nodiscard]] int32_t low() const {
    return (is_signed ? -(1 << (bits - 1)) : 0) + (narrow ? 1 : 0);
  }
  [[nodiscard]] int32_t high() const { return (1 << (bits - (is_signed ? 1 : 0))) - 1; }
};

struct Quantizer {
  CodeRange integers;
  float scale = 1;
  int32_t zero_point = 0;

  // Both cover [low, high] and hold zero exactly. An empty range gets a scale of 1.
  static Quantizer Affine(const CodeRange& integers, float low, float high);
  static Quantizer Symmetric(const CodeRange& integers, float low, float high);

  [[nodiscard]] int32_t Quantize(float value) const;
  [[nodiscard]] float Dequantize(int32_t code) const {
    return scale * static_cast<float>(code - zero_point);
  }
  // The values that are rounded and not clipped.
  [[nodiscard]] std::pair<float, float> Reach() const {
    return {Dequantize(integers.low()) - scale / 2, Dequantize(integers.high()) + scale / 2};
  }
  // Moves each value to its point on the grid.
  void Snap(std::span<float> values) const;
  // The sum of weights[i] * (snapped values[i] - values[i]).
  [[nodiscard]] float WeightedError(std::span<const float> values, const float* weights) const;
};

// Packs two's-complement codes of any width end to end, the first in the lowest bits.
std::vector<uint8_t> Pack(std::span<const int32_t> codes, int bits);

}  // namespace quantplan
