// Measures a GGUF model one block at a time.
#pragma once

#include "src/language/language_model.h"
#include "src/measure/analyzed_model.h"
#include "src/measure/outputs.h"
#include "src/profile/profile.h"

namespace quantplan {

// The model's one output.
Outputs LogitOutputs(const gguf::Decoder& decoder);

// Leaves in the store what RoundMatrix needs, and does only the work that is not there yet. Of the
// key, it reads the seed alone.
Profile MeasureByBlock(const LanguageModel& model, const Calibration& calibration,
                       Structure structure, MeasurementKey key);

// Whether that has no work left.
bool IsMeasured(const TensorStore& store);

}  // namespace quantplan
