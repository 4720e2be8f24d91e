// How TFLite multiplies an integer by a real number. Nothing here branches, so loops over it are
// vectorised. What overflows wraps around, as it does on the device.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace quantplan::tflite::exact {

// a * b / 2^31, with ties rounded up. With f and g fractional bits, the product has f + g - 31.
inline int32_t HighProduct(int32_t a, int32_t b) {
  return static_cast<int32_t>(static_cast<uint64_t>(int64_t{a} * b + (1 << 30)) >> 31);
}

// x / 2^bits for 0 <= bits <= 31, with ties rounded away from zero.
inline int32_t RoundingShift(int32_t x, int bits) {
  const auto mask = static_cast<int32_t>((1U << bits) - 1);
  const int32_t most_rounded_down = (mask >> 1) + (x < 0);
  return (x >> bits) + ((x & mask) > most_rounded_down);
}

inline int32_t WrappingAdd(int32_t a, int32_t b) {
  return static_cast<int32_t>(static_cast<uint32_t>(a) + static_cast<uint32_t>(b));
}

// Keeps the compiler from fusing a product into the sum that follows, which would skip a rounding.
inline float Unfused(float product) {
  const volatile float stored = product;
  return stored;
}

// The real number multiplier * 2^(shift - 31).
struct Multiplier {
  int32_t multiplier = 0;  // Zero, or at least 2^30 in magnitude.
  int shift = 0;

  // The multiplier rounded to 15 bits.
  [[nodiscard]] int32_t Short() const {
    return static_cast<int32_t>(std::min<int64_t>((int64_t{multiplier} + (1 << 15)) >> 16, 0x7FFF));
  }

  // A 32-bit value is rounded twice: after the product, and after the shift.
  [[nodiscard]] int32_t Times(int32_t x) const {
    const int left = shift > 0 ? shift : 0;
    return RoundingShift(HighProduct(x << left, multiplier), left - shift);
  }

  // A 64-bit sum is rounded once, but only 15 bits of the multiplier fit beside it.
  [[nodiscard]] int32_t Times(int64_t x) const {
    const int right = std::max(15 - shift, 1);
    const uint64_t product = static_cast<uint64_t>(x) * Short() + (uint64_t{1} << (right - 1));
    return static_cast<int32_t>(static_cast<int64_t>(product) >> right);
  }
};

// The nearest Multiplier. Magnitudes under 2^-32 become zero, and those over 2^31 saturate.
inline Multiplier QuantizeMultiplier(double real) {
  int shift = 0;
  const double fraction = std::frexp(std::clamp<double>(real, -INT32_MAX, INT32_MAX), &shift);
  int64_t multiplier = std::llround(std::ldexp(fraction, 31));
  if (multiplier > INT32_MAX) {
    multiplier /= 2;
    ++shift;
  }
  if (shift < -31) return {};
  return {static_cast<int32_t>(multiplier), shift};
}

}  // namespace quantplan::tflite::exact
