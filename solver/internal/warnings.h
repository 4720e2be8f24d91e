#pragma once

#include <string>
#include <vector>

#include "solver/internal/reduction.h"
#include "solver/internal/signomial_solver.h"

namespace gp::internal {

// On names that look like slips, and on divisors that were taken to be positive.
[[nodiscard]] std::vector<std::string> ModelWarnings(const IndexedModel& model,
                                                     const Reduction& reduction);

// On variables and sensitivities of a solved program that mean nothing.
void AddAnswerWarnings(const IndexedModel& model, const SignomialProgram& program,
                       const SignomialSummary& summary, const Limits& limits,
                       std::vector<std::string>& warnings);

}  // namespace gp::internal
