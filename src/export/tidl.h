// A plan for the importer of TI's TIDL, by the formats in TexasInstruments/edgeai-tidl-tools.
#pragma once

#include "src/store/stored_plan.h"

namespace quantplan {

// Whether the target has only what TIDL has: integers of 8 and 16 bits, from an ONNX model.
bool SuitsTidl(const Target& target);

// The importer's options. If the target suits TIDL, also the ranges for `quant_params_proto_path`,
// and the float model in an opset that TI's runtime reads. What they lack is added to `notes`.
Files TidlFiles(const StoredPlan& stored, Names& notes);

}  // namespace quantplan
