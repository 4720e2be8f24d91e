// The probes price each tensor alone. The refit then cancels much of one tensor's error and little
// of another's, which decides the matter when a few coarse weights make most of the error.
#pragma once

#include <functional>

#include "src/plan/plan.h"

namespace quantplan {

// Builds the best plan and up to `most_rivals` that come close, and corrects each weight's errors
// in the profile by what `observe` says is left of theirs. The goal has limits on size alone.
void CorrectByRivals(Profile& profile, const Target& target, const Goal& goal, int most_rivals,
                     const std::function<double(const Plan&)>& observe);

}  // namespace quantplan
