// The geometric program. For tensor i, x = 2^bits, and c is an activation's clipping range, so that
// its scale is c / x. A weight's scales are those that the profile found, times a stretch >= 1.
#pragma once

#include <optional>

#include "src/plan/allocation_problem.h"
#include "src/plan/plan.h"

namespace quantplan {

struct Continuous {
  double objective = 0;
  std::vector<double> bits;
  // For each cap, d log(objective) / d log(cap).
  Quantities elasticities;
};

// Below this, a dual is the residue of the interior-point method, and its row does not bind.
inline constexpr double kLeastElasticity = 1e-5;

// Lets each width vary between its narrowest and widest. A cap on the error that the fitted model
// cannot reach is raised to what it can. Gives nothing if the solver finds no optimum.
std::optional<Continuous> SolveContinuous(const Profile& profile, const Target& target,
                                          const AllocationProblem& problem, Quantity objective,
                                          const Quantities& caps);

// With the widths fixed: the stretch of each weight and the range of each grid that give the least
// error under the target's rules. Those that bind are added to `prices`.
std::vector<double> SolveScales(const Profile& profile, const Target& target,
                                const std::vector<int>& bits,
                                std::vector<RulePrice>* prices = nullptr);

}  // namespace quantplan
