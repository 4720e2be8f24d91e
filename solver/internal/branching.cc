#include "solver/internal/branching.h"

#include <algorithm>

namespace gp::internal {
namespace {

// Keeps a half that has never raised the bound from hiding what the other half does.
constexpr double kLeastPseudocost = 1e-6;

}  // namespace

void Branching::Learn(int integer, double step, double rise) {
  for (Mean* mean : {&pseudocosts_[integer][step > 0], &overall_}) {
    mean->sum += rise / std::abs(step);
    ++mean->count;
  }
}

double Branching::ExpectedRise(int integer, double step) const {
  const Mean& own = pseudocosts_[integer][step > 0];
  const Mean& known = own.count > 0 ? own : overall_;
  return std::abs(step) * std::max(known.sum / std::max(known.count, 1.0), kLeastPseudocost);
}

// The score is the product of the two halves' rises. Variables that are nearly whole score below
// zero, and among them the least exact is the highest.
int Branching::Choose(const Vector& values, const std::vector<IntegerRange>& ranges) const {
  Vector scores(values.size(), -INFINITY);
  for (int i = 0; i < std::ssize(values); ++i) {
    if (ranges[i].IsFixed()) continue;
    const double down = std::log(std::floor(values[i]) / values[i]);
    const double up = std::log(std::ceil(values[i]) / values[i]);
    if (IsNearlyWhole(values[i])) {
      scores[i] = std::min(-down, up) - 1;
    } else {
      scores[i] = ExpectedRise(i, down) * ExpectedRise(i, up);
    }
  }
  return static_cast<int>(std::ranges::max_element(scores) - scores.begin());
}

}  // namespace gp::internal
