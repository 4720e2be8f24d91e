// What a model's error is measured on.
#pragma once

#include "src/measure/analyzed_model.h"
#include "src/measure/outputs.h"

namespace quantplan {

// The outputs whose names match a glob, or all of them if there is none. Throws InputError if a
// glob matches nothing.
Names MatchOutputs(const Model& model, const Names& globs);

// Watches each of `counted` that is a float tensor and follows from no decision. For any other, it
// watches the tensors before it. Throws InputError if that leaves nothing.
Outputs ChooseOutputs(const AnalyzedModel& analyzed, const Names& counted, const Samples& samples);

}  // namespace quantplan
