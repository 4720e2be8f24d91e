#pragma once

#include <cmath>

namespace gp::internal {

// A little beyond this logarithm, a number is no longer a double.
inline constexpr double kLargestLog = 700;

// sign * exp(log): a real number that cannot overflow.
struct SignedLog {
  double sign = 0;
  double log = -INFINITY;

  static SignedLog Of(double value) {
    return value == 0 ? SignedLog{}
                      : SignedLog{std::copysign(1.0, value), std::log(std::abs(value))};
  }

  [[nodiscard]] double Over(double log_divisor) const {
    return sign == 0 ? 0 : sign * std::exp(log - log_divisor);
  }
  [[nodiscard]] double Value() const { return Over(0); }
  SignedLog operator-() const { return {-sign, log}; }

  // A difference that is only rounding error comes out as zero.
  friend SignedLog operator+(const SignedLog& a, const SignedLog& b) {
    if (a.sign == 0) return b;
    if (b.sign == 0) return a;
    const SignedLog& larger = a.log >= b.log ? a : b;
    const double ratio = a.sign * b.sign * std::exp(-std::abs(a.log - b.log));
    if (ratio < 0 && 1 + ratio <= 1e-15 * (1 + std::abs(larger.log))) return {};
    return {larger.sign, larger.log + std::log1p(ratio)};
  }
  SignedLog& operator+=(const SignedLog& other) { return *this = *this + other; }
};

}  // namespace gp::internal
