// The geometric program. For tensor i, x = 2^bits, and c is an activation's clipping range, so that
// its scale is c / x. A weight's scales are those that the profile found, times a stretch >= 1.
// The bits of a block type include its scales, so that a file's size is linear in them.
#pragma once

#include <optional>

#include "src/plan/allocation_problem.h"
#include "src/plan/plan.h"

namespace quantplan {

struct Continuous {
  double objective = 0;
  std::vector<double> bits;
  // For each cap, d log(objective) / d log(cap).
  Amounts elasticities;
  std::shared_ptr<const WidthProgram> program;
};

// Below this, a dual is the residue of the interior-point method, and its row does not bind.
inline constexpr double kLeastElasticity = 1e-5;

// Lets each width vary between its narrowest and widest. A cap on the error that the fitted model
// cannot reach is raised to what it can. Gives nothing if the solver finds no optimum.
std::optional<Continuous> SolveContinuous(const Profile& profile, const Target& target,
                                          const AllocationProblem& problem, Resource objective,
                                          const Amounts& caps);

// With the formats fixed: the stretch of each weight and the range of each grid that give the least
// error under the target's rules.
struct Scales {
  std::map<TensorId, double> extents;
  std::vector<RulePrice> binding;  // The rules that bind.
};
Scales SolveScales(const Profile& profile, const Target& target, const Allocation& allocation);

}  // namespace quantplan
