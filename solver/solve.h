// With y = log x, a geometric program is the convex problem
//
//   minimize F_0(y)  subject to  F_i(y) <= 0,  F_i(y) = log sum_k exp(a_ik . y + log c_ik).
//
// Its duals are elasticities: relaxing f_i(x) <= 1 by 1% lowers the optimum by about dual_i percent.
#pragma once

#include <limits>
#include <vector>

#include "solver/program.h"

namespace gp {

struct Options {
  int max_iterations = 200;
};

enum class Status { kNotRun, kOptimal, kInfeasible, kUnbounded, kStalled, kIterationLimit };

struct Summary {
  Status status = Status::kNotRun;
  double log_cost = std::numeric_limits<double>::infinity();
  std::vector<double> log_x;
  // One per inequality, in order.
  std::vector<double> duals;
  int iterations = 0;
};

// Throws std::invalid_argument on a malformed program or option. Having no solution is an answer,
// and is reported in the status.
[[nodiscard]] Summary Solve(const Program& program, const Options& options = {});

}  // namespace gp
