#pragma once

#include "src/store/stored_plan.h"

namespace quantplan {

// The text of program.gp, or nothing if the plan's program has no optimum. Early plans do not hold
// theirs, so it is built again from their profile and from the limits in `plan_json`.
std::string ProgramOf(const StoredPlan& stored, std::string_view plan_json);

// A pin that matches this name alone.
Pin ExactPin(const std::string& name, int bits, Pin::Sign sign = Pin::Sign::kByRule);

}  // namespace quantplan
