#pragma once

#include <vector>

#include "solver/internal/local_program.h"
#include "solver/internal/workspace.h"
#include "solver/model.h"

namespace gp::internal {

struct SignomialSummary {
  Status status = Status::kNotRun;
  Vector log_x;
  bool feasible = false;
  // By row: the multiplier of log(plus / minus), with the cost measured in units of |cost|.
  Vector duals;
  struct ConflictingRow {
    int row;
    bool moves;  // In the relaxation that log_x meets.
  };
  std::vector<ConflictingRow> conflicts;
  Vector ray;
  std::vector<LocalStep> history;
  int iterations = 0;
};

// Restates the solution of a local program in the rows and variables of its source.
[[nodiscard]] SignomialSummary Translate(const SignomialProgram& source, const LocalProgram& local,
                                         Summary summary);

// Solves local programs, each about the solution of the last, until the point is stationary.
[[nodiscard]] SignomialSummary Descend(const SignomialProgram& program, const Vector& log_start,
                                       Workspace& workspace, const Limits& limits);

}  // namespace gp::internal
