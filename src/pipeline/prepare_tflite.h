#pragma once

#include "src/pipeline/prepare.h"

namespace quantplan {

// For a target that takes a .tflite file: makes the blueprint, and the model that simulates it. An
// ONNX model that TFLite cannot express gets none, and is left as it is. Returns warnings of what
// the target cannot run.
Names PrepareTflite(const Request& request, int batch, PlanningInputs& inputs);

}  // namespace quantplan
