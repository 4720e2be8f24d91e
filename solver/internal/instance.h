#pragma once

#include <vector>

#include "solver/internal/indexed_model.h"
#include "solver/internal/signomial_solver.h"

namespace gp::internal {

// Puts the constants into a model, solves it, and states the answer in the model's own terms.
[[nodiscard]] Solution SolveInstance(const IndexedModel& model,
                                     const std::vector<NamedValue>& replaced_constants,
                                     SignomialSolver& solver, const Limits& limits);

}  // namespace gp::internal
