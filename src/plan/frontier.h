#pragma once

#include <vector>

#include "src/plan/plan.h"

namespace quantplan {

// The size that a sweep varies. If none is asked for, that is the file's for a GGUF model, and the
// weights' for any other. Throws InputError if no plan can change it.
Resource SweptSize(Resource asked, bool is_gguf);

// The plans with the least error at `points` evenly spaced limits on one size, from its least value
// to its greatest, under the goal's other limits on size. Plans that come out the same count once.
// Gives one infeasible plan if those other limits cannot be met. `size` goes through SweptSize.
std::vector<Plan> Frontier(const Profile& profile, const Target& target, Goal goal, Resource size,
                           int points, const Workers& workers);

}  // namespace quantplan
