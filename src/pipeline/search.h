// A promise rests on a measurement only: plans are built, run, and made again until one holds.
#pragma once

#include <functional>

#include "src/plan/planner.h"

namespace quantplan {

// Builds a plan's model, and sets plan.measured.
using Build = std::function<void(Plan& plan)>;

struct Verdict {
  Plan plan;  // The best that meets the accuracy limits, or else the most accurate there is.
  bool met = true;
  Criterion binding = Criterion::kKl;
};

// Without `build`, the prediction stands in for the measurement. Once a plan holds, no more than
// `rounds_to_improve` are built in all.
Verdict SearchErrorBudget(const Planner& planner, const Conversion& conversion, const Build& build,
                          int rounds_to_improve = 5);

// A few samples can miss extremes that others hold, and then the default widths clip. This gives
// each activation twice the range that was seen. If that meets the accuracy limits with no tensor
// raised, it returns the priced plan and leaves those ranges in the profile.
std::optional<Plan> PursueWithHeadroom(Profile& profile, const Target& target, Goal goal,
                                       const Build& build, int rounds_to_improve);

// The accuracy limits that a plan misses, each with the nearest value that it meets.
std::vector<Conflict> Missed(const Goal& goal, const Conversion& conversion, const Plan& plan);

}  // namespace quantplan
