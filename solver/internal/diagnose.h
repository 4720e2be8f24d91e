#pragma once

#include "solver/internal/limits.h"
#include "solver/program.h"
#include "solver/solve.h"

namespace gp::internal {

// Takes the summary of a solve that ended infeasible, unbounded or stalled. Two auxiliary programs
// decide which it is and give the evidence; without evidence, the status is a failure.
[[nodiscard]] Summary Diagnose(const Program& program, Summary summary, const Limits& limits);

}  // namespace gp::internal
