// A plan in the forms that other tools read.
#pragma once

#include "src/store/stored_plan.h"

namespace quantplan {

// AIMET's encodings 1.0.0 and 2.0.0, ONNX Runtime's overrides and a table of the layers.
// What a form cannot hold is added to `notes`.
Files EncodingFiles(const StoredPlan& stored, Names& notes);

}  // namespace quantplan
