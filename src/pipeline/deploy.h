// From a plan to its .tflite file, and what that takes on a microcontroller.
#pragma once

#include "src/export/parameters.h"
#include "src/measure/measure.h"
#include "src/pipeline/prepare.h"

namespace quantplan {

// These are for inputs that have a blueprint.

std::string WriteTflite(const PlanningInputs& inputs, const Plan& plan,
                        const Parameters& parameters);

struct Deployed {
  std::string tflite;
  std::string compiled;  // By Vela, if it ran.
  Amounts sizes;  // Those that were found by writing: the file's, and flash and RAM if known.
  std::vector<PortPlan> ports;
  std::optional<MemoryUse> memory;
  std::string vela_error;
};

Deployed Deploy(const PlanningInputs& inputs, const Plan& plan, const Parameters& parameters);

// Completes the profile's cost model: how well each weight compresses, and the offsets that make
// its sizes exact for the plan with the widest weights and the narrowest activations.
void CalibrateCosts(const PlanningInputs& inputs, Measurement& measurement);

}  // namespace quantplan
