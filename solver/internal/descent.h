#pragma once

#include "solver/internal/signomial_summary.h"
#include "solver/internal/workspace.h"

namespace gp::internal {

// Solves local programs, each about the solution of the last, until the point is stationary or near
// enough to that for Newton's method to finish.
[[nodiscard]] SignomialSummary Descend(const SignomialProgram& program, const Vector& log_start,
                                       Workspace& workspace, const Limits& limits);

}  // namespace gp::internal
