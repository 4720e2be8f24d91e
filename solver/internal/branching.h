#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "solver/internal/integer_ranges.h"

namespace gp::internal {

// A relaxation leaves a variable that rests on a bound within about the root of the tolerance.
inline constexpr double kNearlyWhole = 1e-4;

inline bool IsNearlyWhole(double value) {
  return std::abs(value - std::round(value)) < kNearlyWhole;
}

// Chooses the integer to split by pseudocosts: how much the bound has risen so far for each unit by
// which a split moved its logarithm.
class Branching {
 public:
  explicit Branching(std::size_t integers) : pseudocosts_(integers) {}

  // `step` is negative for a move down.
  void Learn(int integer, double step, double rise);
  // Some range must not be fixed.
  [[nodiscard]] int Choose(const Vector& values, const std::vector<IntegerRange>& ranges) const;

 private:
  struct Mean {
    double sum = 0, count = 0;
  };

  [[nodiscard]] double ExpectedRise(int integer, double step) const;

  std::vector<std::array<Mean, 2>> pseudocosts_;  // Down and up.
  Mean overall_;
};

}  // namespace gp::internal
