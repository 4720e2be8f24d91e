// What a .tflite file and its arena take, as rows of the allocation problem. They are estimates:
// the structure's offsets make them exact for one plan, and a written file corrects them for the
// others.
#pragma once

#include "src/plan/cost_model.h"

namespace quantplan {

// These are for a structure that has a deployment.

Row TfliteFileRow(const CostModel& model, const AllocationProblem& problem);
// The same, or for an NPU what its compiler makes of that file.
Row FlashedFileRow(const CostModel& model, const AllocationProblem& problem);
// The arena is the largest of these.
std::vector<Row> ArenaRows(const CostModel& model, const AllocationProblem& problem);

}  // namespace quantplan
