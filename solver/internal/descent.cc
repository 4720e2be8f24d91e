#include "solver/internal/descent.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace gp::internal {
namespace {

// A penalty must exceed its row's dual to be exact, and the less it does so the longer the steps.
constexpr double kFirstPenalty = 10;
constexpr double kLeastPenalty = 1e-3;
constexpr double kMaxPenalty = 1e5;
// Steps at the highest penalty that may pass without the violation falling.
constexpr int kPenaltyPatience = 8;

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
    const bool was_leap = std::exchange(leaping_, false);
    SignomialSummary next = SolveLocal(workspace_, penalties_);
    if (was_leap && (next.status != Status::kOptimal || Merit(next) > Merit(best_))) {
      centre_ = best_.log_x;
      return std::nullopt;
    }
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
    if (converged) return Status::kLocal;
    AdaptPenalties();
    if (IsStuck(violation)) return Status::kLocallyInfeasible;
    MoveCentre();
    return std::nullopt;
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

  // The size of the objective's terms at the centre, by which a change in it is judged.
  [[nodiscard]] double LogCostSize() const {
    return std::max(LogSum(program_.rows[0].plus, centre_),
                    LogSum(program_.rows[0].minus, centre_));
  }

  [[nodiscard]] double Merit(const SignomialSummary& at) const {
    double merit = program_.rows[0].At(at.log_x).Over(LogCostSize());
    for (const int row : equalities_) {
      merit += penalties_[row] * program_.rows[row].Violation(at.log_x);
    }
    return merit;
  }

  // The local duals satisfy the true optimality conditions, but for each one's product with the
  // change in the weights of its condensed sum.
  bool HasConverged(const SignomialSummary& next) {
    const auto drift = [&](const std::vector<Term>& terms) {
      return Distance(Shares(terms, centre_), Shares(terms, next.log_x));
    };
    const SignomialRow& objective = program_.rows[0];
    const double cost_change =
        std::abs((objective.At(next.log_x) + -objective.At(centre_)).Over(LogCostSize()));
    double error = cost_change;
    // The objective's negative terms are condensed with a constant, so even a lone one can drift.
    const double log_size = LogCostSize();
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

  // Steps that shrink slowly along one line form a geometric series, so leap to its sum. Any
  // centre gives a valid local program, and Step undoes a leap that does not pay.
  void MoveCentre() {
    Vector step = best_.log_x;
    AddScaled(-1, centre_, step);
    centre_ = best_.log_x;
    if (!previous_step_.empty() && !history_.back().feasibility_step) {
      const double overlap = Dot(step, previous_step_), length = Dot(step, step);
      const double previous_length = Dot(previous_step_, previous_step_);
      if (overlap > 0.98 * std::sqrt(length * previous_length) && length > 0.2 * previous_length) {
        const double ratio = std::min(overlap / previous_length, 0.995);
        AddScaled(std::min(ratio / (1 - ratio), 1 / LargestMagnitude(step)), step, centre_);
        leaping_ = true;
        step.clear();
      }
    }
    previous_step_ = std::move(step);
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
  Vector previous_step_;
  bool leaping_ = false;
  double previous_error_ = INFINITY;
  double violation_mark_ = INFINITY;
  int idle_ = 0;
};

}  // namespace

SignomialSummary Translate(const SignomialProgram& source, const LocalProgram& local,
                           Summary summary) {
  SignomialSummary result{.status = summary.status,
                          .log_x = std::move(summary.log_x),
                          .duals = Vector(source.rows.size()),
                          .ray = std::move(summary.ray),
                          .iterations = summary.iterations};
  result.log_x.resize(source.variable_count);
  if (!result.ray.empty()) result.ray.resize(source.variable_count);
  const double unit = source.IsGeometric(0)
                          ? 1
                          : std::exp(local.log_cost_unit - source.rows[0].At(result.log_x).log);
  const auto key = [](const Conflict& c) { return std::pair(c.equality, c.index); };
  for (int i = 1; i < std::ssize(source.rows); ++i) {
    const SignomialRow& row = source.rows[i];
    const bool monomial_equality = row.equality && row.IsGeometric();
    const int place = local.places[i];
    double dual = (monomial_equality ? summary.equality_duals : summary.duals)[place];
    if (row.equality && !monomial_equality) dual -= summary.duals[place + 1];
    result.duals[i] = std::isfinite(unit) ? unit * dual : 0;
    for (const Conflict& conflict : std::ranges::equal_range(
             summary.conflicts, std::pair(monomial_equality, place), {}, key)) {
      result.conflicts.push_back({i, conflict.log_relaxation != 0});
    }
  }
  return result;
}

SignomialSummary Descend(const SignomialProgram& program, const Vector& log_start,
                         Workspace& workspace, const Limits& limits) {
  return Descent(program, log_start, workspace, limits).Run();
}

}  // namespace gp::internal
