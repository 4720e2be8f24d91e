#pragma once

#include <vector>

#include "solver/internal/signomial_solver.h"

namespace gp::internal {

// A direction in log x along which a solution can go without end, at no cost and within all its
// constraints. It is zero for each variable that a bound holds. `integers` cannot go below 1.
[[nodiscard]] Vector UnheldDirection(const SignomialProgram& program,
                                     const SignomialSummary& solved,
                                     const std::vector<int>& integers, const Limits& limits);

}  // namespace gp::internal
