// Polynomials, Newton's method and interpolated tables, in integers.
#include "src/formats/tflite/exact/approximations.h"

#include <array>
#include <bit>
#include <numbers>

namespace quantplan::tflite::exact {
namespace {

int32_t Fixed(double real, int integer_bits = 0) {
  return static_cast<int32_t>(std::llround(std::ldexp(real, 31 - integer_bits)));
}

int32_t SaturatingShift(int32_t x, int bits) {
  return static_cast<int32_t>(std::clamp<int64_t>(int64_t{x} << bits, INT32_MIN, INT32_MAX));
}

// How far a positive number can be shifted left.
int Headroom(int32_t x) { return std::countl_zero(static_cast<uint32_t>(x)) - 1; }

// Of numbers whose sum is not negative.
int32_t RoundedMean(int32_t a, int32_t b) { return static_cast<int32_t>((int64_t{a} + b + 1) / 2); }

// e^x for -1/4 <= x < 0 in Q0, by Taylor's series to the fourth power of d = x + 1/8.
int32_t ExpOfSmall(int32_t x) {
  const int32_t d = x + Fixed(0.125);
  const int32_t square = HighProduct(d, d);
  const int32_t higher = HighProduct(square, d) + RoundingShift(HighProduct(square, square), 2);
  const int32_t series = d + RoundingShift(square + HighProduct(higher, Fixed(1.0 / 3)), 1);
  const int32_t at_centre = Fixed(std::exp(-0.125));
  return at_centre + HighProduct(at_centre, series);
}

// 1 / d in Q2, where d = (1 + x) / 2. Newton's step is y += y (1 - d y), and it is taken three
// times from 48/17 - 32/17 d, the best line for 1/2 <= d <= 1.
int32_t TwoOverOnePlus(int32_t x) {
  const int32_t d = RoundedMean(x, INT32_MAX);
  int32_t y = Fixed(48.0 / 17, 2) + HighProduct(d, Fixed(-32.0 / 17, 2));
  for (int step = 0; step < 3; ++step) {
    const int32_t residual = Fixed(1, 2) - HighProduct(d, y);
    y += SaturatingShift(HighProduct(y, residual), 2);
  }
  return y;
}

// A function of 16-bit codes, as 512 straight segments.
class Segments {
 public:
  // The codes span `width`, and `zero_point` stands for 0. Each knot is moved against half the
  // error at the middle of the segment that it starts. TFLite computes all this in float.
  Segments(float (*function)(float), float width, int zero_point) {
    const float scale = width / 65535;
    const float low = Unfused(scale * static_cast<float>(INT16_MIN - zero_point));
    const float high = Unfused(scale * static_cast<float>(INT16_MAX - zero_point));
    const float step = (high - low) / kCount;
    const auto knot = [&](int i) { return low + Unfused(static_cast<float>(i) * step); };
    const auto height = [&](float x) { return Unfused(function(x) * 32768); };
    for (int i = 0; i < kCount; ++i) {
      const float start = std::round(height(knot(i)));
      const float chord = std::round((start + height(knot(i + 1))) / 2);
      const float error = chord - std::round(height(knot(i) + step / 2));
      knots_[i] = std::min(static_cast<int>(start - std::round(error / 2)), INT16_MAX);
    }
    knots_[kCount] = std::min(static_cast<int>(std::round(height(high))), INT16_MAX);
  }

  int32_t operator()(int32_t code) const {
    const int32_t position = std::clamp(code, INT16_MIN, INT16_MAX) - INT16_MIN;
    const int32_t i = position / 128;
    return knots_[i] + (((knots_[i + 1] - knots_[i]) * (position % 128) + 64) >> 7);
  }

 private:
  static constexpr int kCount = 512;
  std::array<int32_t, kCount + 1> knots_{};
};

// The logistic function at i / 24, with 16 fractional bits. As in Segments, each knot is moved
// against half the error of its segment. The last is the largest number there is.
std::array<int32_t, 256> LogisticKnots() {
  const auto height = [](double i) { return 65536 / (1 + std::exp(-i / 24)); };
  std::array<int32_t, 256> knots{};
  for (int i = 0; i < 255; ++i) {
    const double error = (height(i) + height(i + 1)) / 2 - height(i + 0.5);
    knots[i] = static_cast<int32_t>(std::lround(height(i) - error / 2));
  }
  knots[255] = UINT16_MAX;
  return knots;
}

}  // namespace

// x is a small part less a whole number of quarters, and each bit of that number gives a factor.
int32_t ExpOfNegative(int32_t x, int integer_bits) {
  if (x == 0) return INT32_MAX;
  const int quarter_bit = 29 - integer_bits;
  const int32_t small = x | -(1 << quarter_bit);
  int32_t result = ExpOfSmall(small << integer_bits);
  const int32_t quarters = (small - x) >> quarter_bit;
  for (int bit = 0; bit < integer_bits + 2; ++bit) {
    if (quarters >> bit & 1) result = HighProduct(result, Fixed(std::exp(-0.25 * (1 << bit))));
  }
  return result;
}

int32_t ReciprocalOfOnePlus(int32_t x) { return SaturatingShift(TwoOverOnePlus(x), 1); }

int32_t FixedLogistic(int32_t x) {
  if (x == 0) return Fixed(0.5);
  const int32_t of_magnitude = ReciprocalOfOnePlus(ExpOfNegative(-std::abs(x), 4));
  return x > 0 ? of_magnitude : INT32_MAX - of_magnitude;
}

// tanh |x| = 2 / (1 + e^-2|x|) - 1. Reading Q4 as Q5 doubles it.
int32_t FixedTanh(int32_t x) {
  if (x == 0) return 0;
  const int32_t ratio = TwoOverOnePlus(ExpOfNegative(-std::abs(x), 5));
  const int32_t of_magnitude = SaturatingShift(ratio - Fixed(1, 2), 2);
  return x > 0 ? of_magnitude : -of_magnitude;
}

// With c = 2^-1/4, write x = 2^e r / c, where 2^-1/2 <= r < 1 and e is an odd number of quarters.
// With p = (r + c) / 2, q = 2 (r - c) and k = 1 / c, a rational function gives the rest:
//
//   log(r / c) = (q r + 11/240 k q^3) / (1 + p (2 c - k + q + k q^2 / 20) + k q / 4).
int32_t FixedLog(int32_t x) {
  const double k = std::sqrt(std::numbers::sqrt2);
  const int32_t c = Fixed(1 / k);
  const int32_t root_half = Fixed(std::sqrt(0.5));

  // Either x or x sqrt(2), shifted, lies in the range of r. The other one saturates.
  const int shift = Headroom(x);
  const int plain_shift = Headroom(HighProduct(x, root_half));
  const int32_t r = std::min(SaturatingShift(HighProduct(x << shift, root_half), 1),
                             SaturatingShift(x, plain_shift));
  const int32_t e = Fixed(std::max(11.25 - shift, 11.75 - plain_shift), 6);

  const int32_t p = RoundedMean(r, c);
  const int32_t q = 2 * (r - c);
  const int32_t square = HighProduct(q, q);
  const int32_t above =
      HighProduct(q, r) + HighProduct(HighProduct(q, square), Fixed(11.0 / 240 * k));
  const int32_t below = HighProduct(p, Fixed(2 / k - k) + q + HighProduct(square, Fixed(k / 20))) +
                        HighProduct(q, Fixed(k / 4));
  const int32_t rest = HighProduct(RoundingShift(above, 6), ReciprocalOfOnePlus(below));
  return SaturatingShift(HighProduct(e, Fixed(std::numbers::ln2)) + rest, 1);
}

// Powers of 4 bring n to 28 or 29 bits, and half of that is read in Q3 as 1/4 <= a < 1. Newton's
// step for 1 / sqrt(a) is y = 3/2 y - a/2 y^3, and it is taken five times from 1.
Multiplier InverseSqrt(int32_t n) {
  if (n <= 1) return {INT32_MAX, 0};
  const int fours = Headroom(n) / 2 - 1;
  const int32_t scaled = fours < 0 ? n / 4 : n << 2 * fours;
  const int32_t half_a = RoundingShift(scaled / 2, 1);
  int32_t y = Fixed(1, 3);
  for (int step = 0; step < 5; ++step) {
    const int32_t cube = SaturatingShift(HighProduct(HighProduct(y, y), y), 6);
    y = SaturatingShift(HighProduct(Fixed(1.5, 3), y) - HighProduct(half_a, cube), 3);
  }
  y = HighProduct(y, Fixed(std::sqrt(0.5)));
  const int shift = fours - 11;
  if (shift > 0) return {y << shift, 0};
  return {y, shift};
}

int32_t TabulatedExp(int32_t code) {
  static const Segments kTable([](float x) { return std::exp(x); }, 10, INT16_MAX);
  return kTable(code);
}

int32_t TabulatedReciprocalOfOnePlus(int32_t code) {
  static const Segments kTable([](float x) { return 1 / (1 + x); }, 1, INT16_MIN);
  return kTable(code);
}

int32_t TabulatedLogistic(int64_t position, int bits, int32_t limit) {
  static const std::array<int32_t, 256> kKnots = LogisticKnots();
  const int64_t i = position >> bits;
  if (i >= 255) return limit;
  const auto along = static_cast<int32_t>(position - (i << bits));
  return (kKnots[i] << bits) + along * (kKnots[i + 1] - kKnots[i]);
}

}  // namespace quantplan::tflite::exact
