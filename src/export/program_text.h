#pragma once

#include "src/plan/plan.h"

namespace quantplan {

// The plan's `program` in the solver's text form, or nothing if it has none. The sensitivity to
// each constant is the elasticity of the limit that it is named after.
std::string ProgramText(const Structure& structure, const Plan& plan);

}  // namespace quantplan
