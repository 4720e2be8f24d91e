// A model rules an action or a class out by giving it a value such as -1e9 or -inf. That is copied,
// not computed, and as signal it would hide any error of the real values.
#pragma once

#include "src/measure/analyzed_model.h"
#include "src/measure/outputs.h"
#include "src/passes/decisions.h"

namespace quantplan {

// Finds the masks that are put on a tensor after its last layers. They may be inputs, so their
// values are taken from some samples.
Unmasked FindMasks(const std::string& tensor, const AnalyzedModel& analyzed,
                   const Dependence& dependence, const Samples& samples);

}  // namespace quantplan
