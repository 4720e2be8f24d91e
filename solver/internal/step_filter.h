// The filter of a line search (Fletcher and Leyffer 2002). It weighs feasibility against the cost
// without a penalty, which would have to be tuned to each program.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace gp::internal {

// What the line search judges a point by.
struct StepScores {
  double violation = 0;  // The sum of the constraints' residuals.
  double objective = 0;  // The cost and the barrier.
};

// Accepts a step that gains in violation or in objective over every point that it remembers.
class StepFilter {
 public:
  // Violations below `negligible` are rounding errors.
  StepFilter(double most_violation, double negligible)
      : most_violation_(most_violation), negligible_(negligible) {}

  // `fall` is the decrease of the objective that its slope predicts. The constants are those of
  // Wachter and Biegler.
  bool Accepts(const StepScores& from, const StepScores& to, double fall) {
    const double noise = 1e-13 * (1 + std::abs(from.objective));
    const auto is_beaten = [&](const StepScores& entry) {
      return to.violation <= (1 - 1e-5) * entry.violation + negligible_ ||
             to.objective <= entry.objective - 1e-5 * entry.violation + noise;
    };
    if (!(to.violation <= most_violation_) || !std::ranges::all_of(entries_, is_beaten)) {
      return false;
    }
    // Where there is little but the objective to gain, the objective must gain.
    if (from.violation < 1e-4 && fall > 10 * from.violation) {
      return to.objective <= from.objective - 1e-4 * fall + noise;
    }
    if (!is_beaten(from)) return false;
    entries_.push_back(from);
    return true;
  }

  void Forget() { entries_.clear(); }

 private:
  double most_violation_;
  double negligible_;
  std::vector<StepScores> entries_;
};

}  // namespace gp::internal
