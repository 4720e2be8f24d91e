#include "solver/internal/signomial_solver.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "solver/internal/opposed_rows.h"

namespace gp::internal {
namespace {

// Unless the options give a count, a program with no start gets this many, and one with over
// kManyRows rows stops at the first that converges. An optimum that draws a quarter of all starts
// is then missed one time in thirty.
constexpr int kOwnStarts = 12;
constexpr std::size_t kManyRows = 1000;
// The made-up starts scatter ever more widely, and after this many begin again.
constexpr int kScatterLevels = 5;
// Costs that are closer, as a share of the objective's terms, are one optimum.
constexpr double kSameCost = 1e-6;

// The first start is x = 1, nudged off any symmetry that would hold it on a saddle. The others
// solve a local program with arbitrary weights, and so do not depend on the variables' units.
Vector MakeStart(const SignomialProgram& program, int number, const Limits& limits,
                 int& iterations) {
  std::mt19937 random(number);
  const auto noise = [&] { return static_cast<double>(random()) / 0x1p31 - 1; };
  Vector start(program.variable_count);
  const double scatter = number == 0 ? 0.01 : 1 + (number - 1) % kScatterLevels;
  for (double& entry : start) entry = scatter * noise();
  if (number == 0) return start;
  const Weigher arbitrary = [&](const std::vector<Term>& terms) {
    Vector weights(terms.size());
    for (double& weight : weights) weight = std::exp((scatter - 0.9) * noise());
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

// Gathers the results of the descents from several starts.
class Descents {
 public:
  Descents(const SignomialProgram& program, Workspace& workspace, const Limits& limits)
      : program_(program), workspace_(workspace), limits_(limits) {}

  [[nodiscard]] bool WantsMore() const {
    if (settled_) return false;
    if (limits_.options().starts > 0) return count_ < limits_.options().starts;
    const bool one_will_do = made_up_ == 0 || program_.rows.size() > kManyRows;
    return made_up_ < kOwnStarts && !(one_will_do && best_.status == Status::kLocal);
  }

  void RunFromOwnStart() { RunFrom(MakeStart(program_, made_up_++, limits_, iterations_)); }

  void RunFrom(const Vector& start) {
    SignomialSummary result = Descend(program_, start, workspace_, limits_);
    ++count_;
    iterations_ += result.iterations;
    const Status status = result.status;
    if (status == Status::kLocal) CountOptimum(result.log_x);
    const bool proven = status == Status::kInfeasible || status == Status::kUnbounded;
    if (proven || IsBetter(result)) best_ = std::move(result);
    if (IsInterruption(status) && best_.status != Status::kLocal) best_.status = status;
    settled_ = proven || IsInterruption(status);
  }

  [[nodiscard]] SignomialSummary TakeBest() {
    best_.iterations = iterations_;
    if (best_.status == Status::kLocal) {
      best_.optima = std::move(optima_);
      best_.optima[0].log_x = best_.log_x;
    }
    return std::move(best_);
  }

 private:
  [[nodiscard]] bool IsBetter(const SignomialSummary& result) const {
    const auto rank = [](const SignomialSummary& s) {
      return s.status == Status::kNotRun ? 0 : 1 + s.feasible + (s.status == Status::kLocal);
    };
    if (rank(result) != rank(best_) || !result.feasible) return rank(result) > rank(best_);
    return program_.CostChange(best_.log_x, result.log_x) < -same_cost_;
  }

  // Keeps optima_ in the order of their costs.
  void CountOptimum(const Vector& log_x) {
    const auto next = std::ranges::find_if(optima_, [&](const auto& optimum) {
      return program_.CostChange(optimum.log_x, log_x) <= same_cost_;
    });
    if (next != optima_.end() && program_.CostChange(next->log_x, log_x) >= -same_cost_) {
      ++next->count;
    } else {
      optima_.insert(next, {log_x, 1});
    }
  }

  const SignomialProgram& program_;
  Workspace& workspace_;
  const Limits& limits_;
  const double same_cost_ = std::max(kSameCost, 10 * limits_.options().local_tolerance);

  SignomialSummary best_;
  std::vector<SignomialSummary::LocalOptimum> optima_;
  int count_ = 0;
  int made_up_ = 0;
  int iterations_ = 0;
  bool settled_ = false;  // No other start could change the verdict.
};

}  // namespace

SignomialSummary SignomialSolver::Solve(const SignomialProgram& program, const Vector& log_start,
                                        const Limits& limits) {
  const OpposedRows opposed(program);
  if (opposed.empty()) return SolveJoined(program, log_start, limits);
  SignomialSummary summary = SolveJoined(opposed.Joined(), log_start, limits);
  opposed.Separate(summary);
  return summary;
}

SignomialSummary SignomialSolver::SolveJoined(const SignomialProgram& program,
                                              const Vector& log_start, const Limits& limits) {
  if (program.IsGeometric()) {
    const LocalProgram local = Localize(program, {}, {}, {}, true);
    Summary summary = workspace_.Solve(local.program, limits);
    const bool feasible = summary.primal_residual <= limits.options().tolerance;
    SignomialSummary result = Translate(program, local, std::move(summary));
    result.feasible = feasible;
    return result;
  }

  Descents descents(program, workspace_, limits);
  for (const Vector* start : {&std::as_const(previous_), &log_start}) {
    if (!start->empty() && descents.WantsMore()) descents.RunFrom(*start);
  }
  while (descents.WantsMore()) descents.RunFromOwnStart();
  SignomialSummary best = descents.TakeBest();
  if (best.status == Status::kLocal) previous_ = best.log_x;
  return best;
}

}  // namespace gp::internal
