#pragma once

#include "src/pipeline/prepare.h"

namespace quantplan {

// If the traced model is a decoder, sets its outputs, and the options that the request leaves open.
void PrepareDecoder(const Request& request, PlanningInputs& inputs);

}  // namespace quantplan
