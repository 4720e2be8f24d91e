#pragma once

#include <optional>
#include <vector>

#include "solver/internal/signomial_solver.h"

namespace gp::internal {

struct SearchSummary {
  // The best point, with the duals that it has while its integers are fixed. An infeasible program
  // gets no conflicts.
  SignomialSummary best;
  // No point has a lower objective. Only a geometric program has such a proof.
  std::optional<SignedLog> bound;
  int nodes = 0;
};

// Solves a program in which the variables `integers` take the values 1, 2, 3, ...
[[nodiscard]] SearchSummary BranchAndBound(const SignomialProgram& program,
                                           const std::vector<int>& integers,
                                           const Vector& log_start, const Limits& limits);

}  // namespace gp::internal
