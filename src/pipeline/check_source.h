// Holds the rewritten float model against the file that the user gave.
#pragma once

#include "src/pipeline/prepare.h"

namespace quantplan {

// A warning that names the step at fault, if the two compute different things.
std::optional<std::string> CheckAgainstSource(const PlanningInputs& inputs);

}  // namespace quantplan
