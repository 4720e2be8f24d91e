// Probes price trials: each way of quantizing one tensor, with the rest of the model in float.
#pragma once

#include <string>
#include <vector>

#include "src/measure/analyzed_model.h"
#include "src/measure/gradients.h"
#include "src/measure/held_rounding.h"

namespace quantplan {

struct WeightTrial {
  NumberFormat format;
  RoundingMethod method{};
  HeldRounding rounded;
  double error = 0;
};

struct GridTrial {
  double range = 0;
  Quantizer quantizer;
  double error = 0;
};

template <typename Trial>
struct Trials {
  std::vector<Trial> all;
  // Empty once they are priced. Else, the operator that kept the adjoint probe from them.
  std::string obstacle;
};

struct Experiment {
  std::vector<Trials<WeightTrial>> weights;
  std::vector<Trials<GridTrial>> grids;
};

// Prices every trial at once. With g the gradient of a random cotangent at a tensor, a change d of
// it costs the mean of (g . d)^2. Sets the obstacle of each tensor that it cannot reach.
void ProbeAdjoint(const AnalyzedModel& analyzed, const Gradients& gradients, const Samples& samples,
                  const Setting& setting, Experiment& experiment);

// Prices the trials that have an obstacle, by running the rest of the model once for each.
void ProbeForward(const AnalyzedModel& analyzed, const Scorer& scorer, const Samples& samples,
                  const Workers& workers, Experiment& experiment);

}  // namespace quantplan
