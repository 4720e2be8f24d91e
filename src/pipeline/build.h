// From a plan to the integers that carry it out.
#pragma once

#include "src/pipeline/evaluate.h"

namespace quantplan {

// All three must outlive this.
struct CandidateBuilder {
  const PlanningInputs& inputs;
  const Measurement& measurement;
  const Evaluator& evaluator;
  // A refit takes most of a build's time. So once it has harmed this model, it is left out.
  bool refits = inputs.setting().effort.refit;

  Candidate Build(Plan plan);
};

}  // namespace quantplan
