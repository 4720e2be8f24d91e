// Holds a finished plan against a target's rules. It shares no code with the planner, and works
// from the final integers and scales alone.
#pragma once

#include "src/export/parameters.h"

namespace quantplan {

// The rule that an operator breaks if it runs in float on a target without float.
inline constexpr const char* kFloatOperatorRule = "float_operator";

// Without `parameters`, the rules on the integers themselves are left out.
std::vector<Violation> CheckPlan(const Structure& structure, const Plan& plan, const Target& target,
                                 const Parameters* parameters);

// As "conv1 breaks the rule 'bias': 3000000000 does not fit 32 bits".
std::string Describe(const Violation& violation);

}  // namespace quantplan
