// The loop that holds a plan to the user's own score, around the one for every other limit.
#pragma once

#include "src/pipeline/build.h"

namespace quantplan {

struct Scoring {
  double of_float = 0;
  // Writes a candidate's model and has it scored.
  std::function<double(const Candidate& candidate)> judge;
  Workers workers;
};

// The best candidate that meets the goal and its min_score. If there is none, its plan names each
// limit at fault. The goal must have no SizeConflicts.
Candidate SearchByScore(const Profile& profile, const Target& target, const Goal& goal,
                        const CandidateBuilder& builder, const Scoring& scoring);

}  // namespace quantplan
