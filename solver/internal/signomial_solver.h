#pragma once

#include <vector>

#include "solver/internal/descent.h"

namespace gp::internal {

// Solves a geometric program outright, and any other by descents from one or more starts. Each
// solve starts from the one before, so the programs must have the same variables.
class SignomialSolver {
 public:
  // `log_start` may be empty.
  [[nodiscard]] SignomialSummary Solve(const SignomialProgram& program, const Vector& log_start,
                                       const Limits& limits);

 private:
  // For a program whose equalities are all written as such.
  [[nodiscard]] SignomialSummary SolveJoined(const SignomialProgram& program,
                                             const Vector& log_start, const Limits& limits);

  Workspace workspace_;
  Vector previous_;
};

}  // namespace gp::internal
