// What the user should know of the planner's choices.
#pragma once

#include "src/plan/plan.h"

namespace quantplan {

void NoteRaisedTensors(const Structure& structure, Plan& plan);

// Goes by the cost model, so that every run warns alike. A limit on time is measured instead.
void WarnIfSlow(const CostModel& costs, const Goal& goal, Plan& plan);

}  // namespace quantplan
