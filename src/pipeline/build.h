// From a plan to the integers that carry it out, and to their accuracy.
#pragma once

#include "src/pipeline/evaluate.h"

namespace quantplan {

// What a search does with the plans that it proposes.
struct CandidateBuilder {
  using Judge = std::function<Accuracy(const Candidate& candidate, double risk)>;

  // For a model that is held in memory. All three must outlive this.
  CandidateBuilder(const PlanningInputs& planning, const Measurement& measured,
                   const Evaluator& runner);
  // For one whose integers are on disk. Its candidates are bare plans, which the judges round.
  CandidateBuilder(Judge forecaster, Judge certifier, int rounds);

  Candidate Build(Plan plan);

  Judge forecast, certify;  // As those of Evaluator.
  // How many plans may be built to come closer to an accuracy limit that one already meets.
  int rounds_to_improve = 0;

  // These are null unless the model is in memory.
  const PlanningInputs* inputs = nullptr;
  const Measurement* measurement = nullptr;
  const Evaluator* evaluator = nullptr;
  // A refit takes most of a build's time. So once it has harmed this model, it is left out.
  bool refits = false;
};

}  // namespace quantplan
