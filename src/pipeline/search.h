// The third step: the one loop that turns limits into a plan that keeps them.
#pragma once

#include "src/pipeline/build.h"

namespace quantplan {

// The best candidate that meets the goal, with its prices. If there is none, its plan names each
// limit at fault with the nearest value that can be met. Without a builder, nothing is built or
// run, and predictions stand in for measurements.
Candidate SearchPlans(const Profile& profile, const Target& target, const Goal& goal,
                      const std::optional<CandidateBuilder>& builder);

}  // namespace quantplan
