#include "solver/internal/signomial_solver.h"

#include <numeric>
#include <random>
#include <utility>

namespace gp::internal {
namespace {

// Without a start, this many are made up, and the best answer is kept. Past the second count of
// rows, the first answer is.
constexpr int kOwnStarts = 6;
constexpr std::size_t kManyRows = 1000;

// The first start is x = 1, nudged off any symmetry that would hold it on a saddle. The others
// solve a local program with arbitrary weights, and so do not depend on the variables' units.
Vector MakeStart(const SignomialProgram& program, int number, const Limits& limits,
                 int& iterations) {
  std::mt19937 random(number);
  const auto noise = [&] { return static_cast<double>(random()) / 0x1p31 - 1; };
  Vector start(program.variable_count);
  for (double& entry : start) entry = (number == 0 ? 0.01 : number) * noise();
  if (number == 0) return start;
  const Weigher arbitrary = [&](const std::vector<Term>& terms) {
    Vector weights(terms.size());
    for (double& weight : weights) weight = std::exp((number - 0.9) * noise());
    const double sum = std::reduce(weights.begin(), weights.end());
    for (double& weight : weights) weight /= sum;
    return weights;
  };
  const Vector penalties(program.rows.size(), 10);
  const Summary summary =
      Workspace().Optimize(Localize(program, start, arbitrary, penalties, true).program, limits);
  iterations += summary.iterations;
  if (summary.status == Status::kOptimal) {
    start.assign(summary.log_x.begin(), summary.log_x.begin() + program.variable_count);
  }
  return start;
}

bool IsBetter(const SignomialProgram& program, const SignomialSummary& a,
              const SignomialSummary& b) {
  const auto rank = [](const SignomialSummary& s) {
    return s.status == Status::kNotRun ? 0 : 1 + s.feasible + (s.status == Status::kLocal);
  };
  if (rank(a) != rank(b) || !a.feasible) return rank(a) > rank(b);
  const SignedLog rival = program.rows[0].At(b.log_x);
  return (program.rows[0].At(a.log_x) + -rival).Over(rival.log) < -1e-6;
}

}  // namespace

SignomialSummary SignomialSolver::Solve(const SignomialProgram& program, const Vector& log_start,
                                        const Limits& limits) {
  bool geometric = true;
  for (int row = 0; row < std::ssize(program.rows); ++row) geometric &= program.IsGeometric(row);
  if (geometric) {
    const LocalProgram local = Localize(program, {}, {}, {}, true);
    Summary summary = workspace_.Solve(local.program, limits);
    const bool feasible = summary.primal_residual <= limits.options().tolerance;
    SignomialSummary result = Translate(program, local, std::move(summary));
    result.feasible = feasible;
    return result;
  }

  SignomialSummary best;
  int iterations = 0;
  // True if no other start could change the verdict.
  const auto descend = [&](const Vector& start) {
    SignomialSummary result = Descend(program, start, workspace_, limits);
    iterations += result.iterations;
    const Status status = result.status;
    const bool proven = status == Status::kInfeasible || status == Status::kUnbounded;
    if (proven || IsBetter(program, result, best)) best = std::move(result);
    if (IsInterruption(status) && best.status != Status::kLocal) best.status = status;
    return proven || IsInterruption(status);
  };
  bool done = false;
  for (const Vector* start : {&std::as_const(previous_), &log_start}) {
    if (!done && !start->empty()) done = descend(*start) || best.status == Status::kLocal;
  }
  for (int number = 0; number < kOwnStarts && !done; ++number) {
    done = descend(MakeStart(program, number, limits, iterations)) ||
           (best.status == Status::kLocal && program.rows.size() > kManyRows);
  }
  best.iterations = iterations;
  if (best.status == Status::kLocal) previous_ = best.log_x;
  return best;
}

}  // namespace gp::internal
