// With y = log x, a geometric program is the convex problem
//
//   minimize F_0(y)  subject to  F_i(y) <= 0,  F_i(y) = log sum_k exp(a_ik . y + log c_ik).
//
// Its duals are elasticities: relaxing f_i(x) <= 1 by 1% lowers the optimum by about dual_i
// percent.
#pragma once

#include <limits>
#include <memory>
#include <stop_token>
#include <string_view>
#include <vector>

#include "solver/program.h"

namespace gp {

struct Options {
  // Interior-point iterations on one geometric program.
  int max_iterations = 200;
  // Bounds the residuals and the gap. They are in log space, so the errors are relative.
  double tolerance = 1e-8;
  // Wall time. Like `stop`, it ends any stage, but lets an iteration that has begun finish.
  double max_seconds = std::numeric_limits<double>::infinity();
  std::stop_token stop;
  // Signomial programs only: the number of local programs from one start, and the relative change
  // between two of them that counts as none.
  int max_local_programs = 500;
  double local_tolerance = 1e-7;
  // Signomial programs only: how many starts to try, the model's own among them. With 0, the solver
  // chooses by the program's size.
  int starts = 0;
  // Models with integers only: the relative gap between the best point and the bound at which the
  // search ends, and the number of relaxations that it may solve.
  double gap_tolerance = 1e-6;
  int max_nodes = 100'000;
};

enum class Status {
  kNotRun,
  kOptimal,
  kInfeasible,
  kUnbounded,
  kStalled,  // Rounding errors stopped progress short of the tolerance.
  kIterationLimit,
  kTimeLimit,
  kCancelled,
  kLocal,              // Signomial: feasible and stationary, but a better point may exist.
  kLocallyInfeasible,  // Signomial: no feasible point was found, but one may exist.
  kNodeLimit,          // Integers: the search used all its nodes before it closed the gap.
};

// The status in snake case, such as "iteration_limit".
[[nodiscard]] std::string_view StatusName(Status status);

// A constraint that takes part in an infeasibility.
struct Conflict {
  bool equality = false;
  int index = 0;
  // The program is feasible once each conflict's 1 becomes exp(log_relaxation), and no such set
  // has a smaller sum of magnitudes. Zero if it is cheaper to move the others.
  double log_relaxation = 0;
};

struct Summary {
  Status status = Status::kNotRun;
  // The optimum; after a limit or a stall, the best point seen, which need not be feasible.
  double log_cost = std::numeric_limits<double>::infinity();
  std::vector<double> log_x;
  // One per inequality, in order. If infeasible, the nonzero ones mark the conflict.
  std::vector<double> duals;
  // One per equality: d log(cost) / d log(its coefficient).
  std::vector<double> equality_duals;
  int iterations = 0;

  // The largest log f_i or |log m_j|, the largest entry of the Lagrangian's gradient, and the
  // duality gap. All are within the tolerance if optimal.
  double primal_residual = std::numeric_limits<double>::infinity();
  double dual_residual = std::numeric_limits<double>::infinity();
  double gap = std::numeric_limits<double>::infinity();

  // If infeasible.
  std::vector<Conflict> conflicts;
  // If unbounded: moving log x along this keeps every constraint and takes the cost to 0.
  std::vector<double> ray;
};

// Throws std::invalid_argument on a malformed program or option. Having no solution is an answer,
// and is reported in the status. An empty inequality holds, and an empty objective is the
// constant 1. Calls share no state, so they may run side by side.
[[nodiscard]] Summary Solve(const Program& program, const Options& options = {});

namespace internal {
struct Workspace;
}

// Solves a series of similar programs. While their sparsity stays the same, each reuses the
// analysis of the one before and starts near its solution. One thread at a time.
class Solver {
 public:
  Solver();
  Solver(Solver&&) noexcept;
  Solver& operator=(Solver&&) noexcept;
  ~Solver();

  [[nodiscard]] Summary Solve(const Program& program, const Options& options = {});

 private:
  std::unique_ptr<internal::Workspace> workspace_;
};

}  // namespace gp
