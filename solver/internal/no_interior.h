#pragma once

#include <vector>

#include "solver/internal/signomial_solver.h"

namespace gp::internal {

// Inequalities of a solved program that cannot all hold strictly. Their duals are then infinite, or
// one choice among many. An equality that is written as two inequalities does not count.
[[nodiscard]] std::vector<int> RowsWithoutInterior(const SignomialProgram& program,
                                                   const SignomialSummary& solved,
                                                   const Limits& limits);

}  // namespace gp::internal
