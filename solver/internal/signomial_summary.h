#pragma once

#include <vector>

#include "solver/internal/local_program.h"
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
  struct LocalOptimum {
    Vector log_x;
    int count = 0;
  };
  std::vector<LocalOptimum> optima;  // The best first.
};

// Restates the solution of a local program in the rows and variables of its source.
[[nodiscard]] SignomialSummary Translate(const SignomialProgram& source, const LocalProgram& local,
                                         Summary summary);

}  // namespace gp::internal
