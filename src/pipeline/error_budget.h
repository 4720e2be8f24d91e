// The loop that holds a plan to the limits on accuracy.
#pragma once

#include "src/pipeline/build.h"
#include "src/plan/planner.h"

namespace quantplan {

struct BudgetOutcome {
  Candidate candidate;  // The one that passed, or else the safest.
  bool holds = false;
  Criterion binding = Criterion::kKl;
  // The profile with wider ranges, if unseen samples outgrew those that were measured.
  std::unique_ptr<Profile> stretched;
  std::unique_ptr<Planner> planner;  // That proposed the candidate.
};

// Without a builder, predictions stand in for measurements.
BudgetOutcome SearchErrorBudget(const Profile& profile, const Target& target, const Goal& goal,
                                const std::optional<CandidateBuilder>& builder);

// The loss that a limit is held against.
double HeldLoss(Criterion criterion, const Conversion& conversion, const Plan& plan);

}  // namespace quantplan
