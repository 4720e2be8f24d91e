#include "solver/internal/descent.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "solver/internal/barrier_method.h"

namespace gp::internal {
namespace {

// A penalty must exceed its row's dual to be exact, and the less it does so the longer the steps.
constexpr double kFirstPenalty = 10;
constexpr double kLeastPenalty = 1e-3;
constexpr double kMaxPenalty = 1e5;
// Steps at the highest penalty that may pass without the violation falling.
constexpr int kPenaltyPatience = 8;
// Newton's method is tried from a point whose constraints hold to this, in logarithms.
constexpr double kNearlyFeasible = 0.1;
// On aircraft models, a barrier a hundred times weaker takes twice the steps.
constexpr double kFirstBarrier = 1e-3;

double Distance(const Vector& a, Vector b) {
  AddScaled(-1, a, b);
  return LargestMagnitude(b);
}

class Descent {
 public:
  Descent(const SignomialProgram& program, const Vector& log_start, Workspace& workspace,
          const Limits& limits)
      : program_(program),
        workspace_(workspace),
        limits_(limits),
        centre_(log_start),
        penalties_(program.rows.size()) {
    for (int row = 1; row < std::ssize(program.rows); ++row) {
      if (program.IsGeometric(row)) continue;
      (program.rows[row].equality ? equalities_ : inequalities_).push_back(row);
    }
    for (const int row : equalities_) penalties_[row] = kFirstPenalty;
    best_.log_x = log_start;
  }

  SignomialSummary Run() {
    std::optional<Status> end;
    for (int step = 0; step < limits_.options().max_local_programs && !end; ++step) end = Step();
    best_.status = end.value_or(Status::kIterationLimit);
    if (best_.status == Status::kLocallyInfeasible) {
      for (int row = 1; row < std::ssize(program_.rows); ++row) {
        const double violation = program_.rows[row].Violation(best_.log_x);
        if (violation > limits_.options().tolerance) best_.conflicts.push_back({row, true});
      }
    }
    best_.history = std::move(history_);
    best_.iterations = iterations_;
    return std::move(best_);
  }

 private:
  std::optional<Status> Step() {
    if (const auto interruption = limits_.Interruption()) return interruption;
    const int iterations_before = iterations_;
    SignomialSummary next = SolveLocal(workspace_, penalties_);
    const bool feasibility_step = next.status != Status::kOptimal &&
                                  next.status != Status::kUnbounded &&
                                  !IsInterruption(next.status) && !inequalities_.empty();
    if (feasibility_step) next = SeekFeasibility();
    if (next.status == Status::kUnbounded && (feasibility_step || !equalities_.empty())) {
      // The slacks may be what runs away. If not, the ray counts only from a feasible point.
      if (RaisePenalties()) return std::nullopt;
      if (Violation(centre_) > limits_.options().tolerance) next = SeekFeasibility(false);
    }
    if (next.status == Status::kInfeasible || next.status == Status::kUnbounded) best_ = next;
    if (next.status != Status::kOptimal) return next.status;

    const double violation = Violation(next.log_x);
    next.feasible = violation <= limits_.options().tolerance;
    history_.push_back({program_.rows[0].At(next.log_x).Value(), violation,
                        iterations_ - iterations_before, feasibility_step || !with_objective_});
    const bool converged = !history_.back().feasibility_step && HasConverged(next);
    best_ = std::move(next);
    if (converged || (IsReadyForNewton() && Finish())) return Status::kLocal;
    AdaptPenalties();
    if (IsStuck(violation)) return Status::kLocallyInfeasible;
    centre_ = best_.log_x;
    return std::nullopt;
  }

  // The first ordinary step says more of the start than of the optimum, so it takes two in a row.
  [[nodiscard]] bool IsReadyForNewton() const {
    return history_.size() >= next_finish_ && history_.back().violation < kNearlyFeasible &&
           std::none_of(history_.end() - 2, history_.end(),
                        std::mem_fn(&LocalStep::feasibility_step));
  }

  // Tries Newton's method. After a failure the descent goes on for as long again, and the next try
  // keeps closer to its point.
  bool Finish() {
    SignomialSummary finished = FinishByNewton(program_, best_, first_barrier_, limits_);
    iterations_ += finished.iterations;
    next_finish_ = 2 * history_.size();
    first_barrier_ /= 10;
    if (finished.status != Status::kLocal) return false;
    const Options& options = limits_.options();
    const double violation = Violation(finished.log_x);
    const double rise = program_.CostChange(best_.log_x, finished.log_x);
    if (violation > options.tolerance) return false;
    if (best_.feasible && rise > options.local_tolerance) return false;
    history_.push_back(
        {program_.rows[0].At(finished.log_x).Value(), violation, finished.iterations});
    best_ = std::move(finished);
    return true;
  }

  SignomialSummary SolveLocal(Workspace& workspace, const Vector& penalties,
                              bool with_objective = true) {
    const Weigher shares = [&](const std::vector<Term>& terms) { return Shares(terms, centre_); };
    with_objective_ = with_objective;
    local_ = Localize(program_, centre_, shares, penalties, with_objective);
    Summary summary = workspace.Solve(local_.program, limits_);
    iterations_ += summary.iterations;
    local_duals_ = summary.duals;
    return Translate(program_, local_, std::move(summary));
  }

  // Gives every signomial row a slack. If this is infeasible, the geometric rows alone are.
  SignomialSummary SeekFeasibility(bool with_objective = true) {
    Vector penalties = penalties_;
    for (const int row : inequalities_) penalties[row] = feasibility_penalty_;
    feasibility_penalty_ = std::min(3 * feasibility_penalty_, kMaxPenalty);
    return SolveLocal(feasibility_workspace_, penalties, with_objective);
  }

  bool RaisePenalties() {
    bool raised = false;
    const auto raise = [&](double& penalty) {
      raised |= penalty < kMaxPenalty;
      penalty = std::min(10 * penalty, kMaxPenalty);
    };
    raise(feasibility_penalty_);
    for (const int row : equalities_) raise(penalties_[row]);
    return raised;
  }

  // An equality's two duals add up to its penalty. If one takes it all, the slack is in use.
  void AdaptPenalties() {
    for (const int row : equalities_) {
      const int place = local_.places[row];
      const double dual = std::abs(local_duals_[place] - local_duals_[place + 1]);
      double& penalty = penalties_[row];
      penalty = dual > 0.99 * penalty ? 4 * penalty : std::max(2 * dual, penalty / 2);
      penalty = std::clamp(penalty, kLeastPenalty, kMaxPenalty);
    }
  }

  bool IsStuck(double violation) {
    const bool pressed = LargestMagnitude(penalties_) == kMaxPenalty ||
                         (history_.back().feasibility_step && feasibility_penalty_ == kMaxPenalty);
    if (best_.feasible || !pressed || violation < 0.999 * violation_mark_) {
      violation_mark_ = violation;
      idle_ = 0;
    }
    return ++idle_ > kPenaltyPatience;
  }

  [[nodiscard]] double Violation(const Vector& log_x) const {
    double violation = 0;
    for (std::size_t row = 1; row < program_.rows.size(); ++row) {
      violation = std::max(violation, program_.rows[row].Violation(log_x));
    }
    return violation;
  }

  // The local duals satisfy the true optimality conditions, but for each one's product with the
  // change in the weights of its condensed sum.
  bool HasConverged(const SignomialSummary& next) {
    const auto drift = [&](const std::vector<Term>& terms) {
      return Distance(Shares(terms, centre_), Shares(terms, next.log_x));
    };
    const SignomialRow& objective = program_.rows[0];
    const double cost_change = std::abs(program_.CostChange(centre_, next.log_x));
    double error = cost_change;
    // The objective's negative terms are condensed with a constant, so even a lone one can drift.
    const double log_size = objective.LogSize(centre_);
    for (const Term& term : objective.minus) {
      error = std::max(error, std::abs(std::exp(LogValue(term, next.log_x) - log_size) -
                                       std::exp(LogValue(term, centre_) - log_size)));
    }
    for (const auto* rows : {&inequalities_, &equalities_}) {
      for (const int i : *rows) {
        const SignomialRow& row = program_.rows[i];
        error = std::max(error, local_duals_[local_.places[i]] * drift(row.minus));
        if (!row.equality) continue;
        error = std::max(error, local_duals_[local_.places[i] + 1] * drift(row.plus));
      }
    }
    // A degenerate local program pins its variables only to the root of its own tolerance.
    const double tolerance = limits_.options().local_tolerance;
    const bool at_noise = error >= std::exchange(previous_error_, error) &&
                          error <= 100 * tolerance && cost_change <= tolerance / 100;
    return next.feasible && (error <= tolerance || at_noise);
  }

  const SignomialProgram& program_;
  Workspace& workspace_;
  Workspace feasibility_workspace_;
  const Limits& limits_;
  std::vector<int> inequalities_, equalities_;  // The rows that are not geometric.

  Vector centre_;
  Vector penalties_;  // By row; zero but for equalities_.
  double feasibility_penalty_ = kFirstPenalty;
  LocalProgram local_;
  Vector local_duals_;
  bool with_objective_ = true;

  SignomialSummary best_;
  std::vector<LocalStep> history_;
  int iterations_ = 0;
  double previous_error_ = INFINITY;
  double violation_mark_ = INFINITY;
  int idle_ = 0;
  std::size_t next_finish_ = 2;
  double first_barrier_ = kFirstBarrier;
};

}  // namespace

SignomialSummary Descend(const SignomialProgram& program, const Vector& log_start,
                         Workspace& workspace, const Limits& limits) {
  return Descent(program, log_start, workspace, limits).Run();
}

}  // namespace gp::internal
