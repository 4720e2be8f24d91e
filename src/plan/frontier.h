#pragma once

#include <vector>

#include "src/plan/plan.h"

namespace quantplan {

// The plans with the least error at `points` evenly spaced limits on one size, from its least value
// to its greatest, under the goal's other limits on size. Plans that come out the same count once.
// Gives one infeasible plan if those other limits cannot be met.
std::vector<Plan> Frontier(const Profile& profile, const Target& target, Goal goal, Resource size,
                           int points, const Workers& workers);

}  // namespace quantplan
