// The second step: what each format of each tensor does to the model's outputs.
#pragma once

#include "src/measure/measure.h"
#include "src/pipeline/prepare.h"

namespace quantplan {

// Rewrites the inputs' model where that helps, and measures it, unless the cache has both.
Measurement MeasureOrRecall(PlanningInputs& inputs);

}  // namespace quantplan
