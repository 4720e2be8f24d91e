#include "solver/internal/barrier_method.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/smooth_program.h"
#include "solver/internal/step_filter.h"

namespace gp::internal {
namespace {

// The barrier's weight falls tenfold once the errors of its own problem are within this many times
// the weight.
constexpr double kCentred = 100;
// The barrier also pulls each variable towards its start by this share of its weight. Otherwise it
// would push one that is bounded on one side only away without end.
constexpr double kAnchor = 0.01;
// No row weighs more in the Newton matrix than the inverse of this. That admits dependent rows, and
// keeps the heavy ones from rounding the curvature away. It damps the step, and moves no solution.
constexpr double kCompliance = 1e-9;
// A step keeps this share of each slack and of each inequality's dual.
constexpr double kMargin = 0.01;
// In log x. Further out, the derivatives of a sum say nothing of it.
constexpr double kLongestStep = 10;
constexpr int kMostHalvings = 12;
// From the first stationary point on, steps serve only to shed needless duals.
constexpr int kMostPolishingSteps = 10;
// The damping of a matrix that is not definite starts and gives up at these.
constexpr double kLeastDamping = 1e-8;
constexpr double kMostDamping = 1e6;

struct BarrierPoint {
  Vector y;
  Vector values;  // Of the constraints.
  Vector slacks;  // Zero for an equality.
  StepScores scores;
};

class BarrierMethod {
 public:
  BarrierMethod(SmoothProgram& program, double first_barrier, const Limits& limits)
      : program_(program),
        limits_(limits),
        inequalities_(program.inequalities()),
        least_barrier_(std::min(1e-4 * limits.options().tolerance,
                                0.01 * limits.options().local_tolerance / inequalities_)),
        barrier_(first_barrier) {}

  SignomialSummary Run() {
    Start();
    StepFilter filter(std::max(10.0, 2 * at_.scores.violation), 1e-3 * limits_.options().tolerance);
    SignomialSummary result{.status = Status::kStalled};
    int last = limits_.options().max_iterations;
    for (; result.iterations < last; ++result.iterations) {
      if (limits_.Interruption() || !program_.IsInRange(at_.y)) break;
      Differentiate();
      if (IsStationary()) {
        program_.Restore(at_.y, duals_, result.log_x, result.duals);
        result.status = Status::kLocal;
        result.feasible = true;
        if (HasLeastDuals()) break;
        last = std::min(last, result.iterations + kMostPolishingSteps);
      }
      if (LowerBarrier()) filter.Forget();
      if (!Factor()) break;
      FindStep();
      if (!SearchLine(filter)) break;
      MoveDuals();
    }
    return result;
  }

 private:
  // How far an inequality may be exceeded for now. Where rows leave no interior, the barrier gives
  // them duals of about its weight over this room, on top of the least that would do. So the room
  // shrinks more slowly than the weight, until it is a thousand times as large. It starts small,
  // since a term that it lets vanish from a sum cannot grow back.
  [[nodiscard]] double Room() const { return std::min(3e-4 * std::sqrt(barrier_), 1e3 * barrier_); }

  // Of each slack and its dual, the larger stays and the other makes their product the barrier's.
  void Start() {
    at_.y = program_.start();
    duals_ = program_.start_duals();
    program_.Evaluate(at_.y, at_.values);
    at_.slacks.resize(program_.rows());
    for (int i = 0; i < inequalities_; ++i) {
      const double dual = std::max(duals_[i], std::sqrt(barrier_));
      at_.slacks[i] = std::max(Room() - at_.values[i], barrier_ / dual);
      duals_[i] = barrier_ / at_.slacks[i];
    }
    Score(at_);
  }

  [[nodiscard]] double Residual(const BarrierPoint& point, int row) const {
    if (row >= inequalities_) return point.values[row];
    return point.values[row] + point.slacks[row] - Room();
  }

  void Score(BarrierPoint& point) const {
    double violation = 0, barrier = 0;
    for (int i = 0; i < program_.rows(); ++i) violation += std::abs(Residual(point, i));
    for (int i = 0; i < inequalities_; ++i) barrier -= std::log(point.slacks[i]);
    for (int j = 0; j < program_.variables(); ++j) {
      barrier += kAnchor / 2 * std::pow(point.y[j] - program_.start()[j], 2);
    }
    point.scores = {violation, Dot(program_.cost(), point.y) + barrier_ * barrier};
  }

  [[nodiscard]] double AnchorPull(int variable) const {
    return barrier_ * kAnchor * (at_.y[variable] - program_.start()[variable]);
  }

  void Differentiate() {
    program_.Differentiate();
    gradient_ = program_.cost();
    program_.jacobian().AddRows(1, duals_, gradient_);
  }

  // The conditions of the program itself, in which the barrier plays no part.
  [[nodiscard]] bool IsStationary() const {
    double violation = 0;
    for (int i = 0; i < program_.rows(); ++i) {
      violation = std::max(violation, i < inequalities_ ? at_.values[i] : std::abs(at_.values[i]));
    }
    const Options& options = limits_.options();
    return violation <= options.tolerance / 2 && barrier_ <= least_barrier_ &&
           Dot(duals_, at_.slacks) <= options.local_tolerance &&
           LargestMagnitude(gradient_) <= options.local_tolerance;
  }

  // Needless duals lag behind the barrier, and show as products that are well above its weight.
  [[nodiscard]] bool HasLeastDuals() const {
    for (int i = 0; i < inequalities_; ++i) {
      if (duals_[i] * at_.slacks[i] > 10 * barrier_) return false;
    }
    return true;
  }

  // True if the barrier's problem is solved well enough, and its weight fell.
  bool LowerBarrier() {
    double error = 0;
    for (int j = 0; j < program_.variables(); ++j) {
      error = std::max(error, std::abs(gradient_[j] + AnchorPull(j)));
    }
    for (int i = 0; i < program_.rows(); ++i) error = std::max(error, std::abs(Residual(at_, i)));
    for (int i = 0; i < inequalities_; ++i) {
      error = std::max(error, std::abs(duals_[i] * at_.slacks[i] - barrier_));
    }
    const double enough = std::max(kCentred * barrier_, limits_.options().local_tolerance);
    if (barrier_ <= least_barrier_ || error > enough) return false;
    // The compliance slows the duals once the room is as small as it, so they are shed before.
    if (Room() > 2 * kCompliance && !HasLeastDuals()) return false;
    barrier_ = std::max(barrier_ / 10, least_barrier_);
    Score(at_);
    return true;
  }

  // Damps the matrix until it is positive definite. The step then descends, and does not make for a
  // saddle.
  bool Factor() {
    weights_.assign(program_.rows(), 1 / kCompliance);
    for (int i = 0; i < inequalities_; ++i) {
      weights_[i] = 1 / (at_.slacks[i] / duals_[i] + kCompliance);
    }
    damping_ /= 4;
    while (!program_.Factor(duals_, weights_, damping_ + barrier_ * kAnchor)) {
      damping_ = std::max(8 * damping_, kLeastDamping);
      if (damping_ > kMostDamping) return false;
    }
    return true;
  }

  // With the slacks eliminated, each dual's step is its weight times the row's residual after the
  // step in y. Putting that into the Lagrangian's gradient leaves the factored system.
  void FindStep() {
    dual_step_.resize(program_.rows());
    for (int i = 0; i < program_.rows(); ++i) {
      double residual = Residual(at_, i);
      if (i < inequalities_) residual += barrier_ / duals_[i] - at_.slacks[i];
      dual_step_[i] = weights_[i] * residual;
    }
    step_.resize(program_.variables());
    for (int j = 0; j < program_.variables(); ++j) step_[j] = -gradient_[j] - AnchorPull(j);
    program_.jacobian().AddRows(-1, dual_step_, step_);
    program_.Solve(step_);
    for (int i = 0; i < program_.rows(); ++i) {
      dual_step_[i] += weights_[i] * program_.jacobian().RowDot(i, step_);
    }
    slack_step_.resize(program_.rows());
    for (int i = 0; i < inequalities_; ++i) {
      slack_step_[i] = (barrier_ - at_.slacks[i] * (duals_[i] + dual_step_[i])) / duals_[i];
    }
  }

  // The longest share of `step`, up to all, that keeps the inequalities' entries of `from`
  // positive.
  [[nodiscard]] double LongestShare(const Vector& from, const Vector& step) const {
    double fastest = 1 - kMargin;
    for (int i = 0; i < inequalities_; ++i) fastest = std::max(fastest, -step[i] / from[i]);
    return (1 - kMargin) / fastest;
  }

  bool SearchLine(StepFilter& filter) {
    double slope = Dot(program_.cost(), step_);
    for (int j = 0; j < program_.variables(); ++j) slope += AnchorPull(j) * step_[j];
    for (int i = 0; i < inequalities_; ++i) slope -= barrier_ * slack_step_[i] / at_.slacks[i];
    double length =
        std::min(LongestShare(at_.slacks, slack_step_), kLongestStep / LargestMagnitude(step_));
    for (int halvings = 0; halvings <= kMostHalvings; ++halvings, length /= 2) {
      MakeTrial(length);
      if (!filter.Accepts(at_.scores, trial_.scores, -length * slope)) continue;
      std::swap(at_, trial_);
      return true;
    }
    return false;
  }

  void MakeTrial(double length) {
    trial_.y = at_.y;
    trial_.slacks = at_.slacks;
    AddScaled(length, step_, trial_.y);
    AddScaled(length, slack_step_, trial_.slacks);
    program_.Evaluate(trial_.y, trial_.values);
    // A row with room to spare takes its curvature into its slack, and so shows no violation.
    for (int i = 0; i < inequalities_; ++i) {
      const double spare = Room() - trial_.values[i];
      if (spare > trial_.slacks[i] / 2) trial_.slacks[i] = spare;
    }
    Score(trial_);
  }

  // All duals take the same share of their step, since those of dependent rows must cancel.
  void MoveDuals() { AddScaled(LongestShare(duals_, dual_step_), dual_step_, duals_); }

  SmoothProgram& program_;
  const Limits& limits_;
  const int inequalities_;
  // Small enough for the room to be within the tolerance, and the gap within the local one.
  const double least_barrier_;

  double barrier_;
  double damping_ = 0;
  BarrierPoint at_, trial_;
  Vector duals_;
  Vector gradient_;  // Of the Lagrangian.
  Vector weights_;
  Vector step_, slack_step_, dual_step_;
};

}  // namespace

SignomialSummary FinishByNewton(const SignomialProgram& program, const SignomialSummary& near,
                                double first_barrier, const Limits& limits) {
  std::optional<SmoothProgram> smooth;
  const std::optional<Status> interruption =
      Interruptible(limits, [&] { smooth.emplace(program, near.log_x, near.duals); });
  if (interruption) return {.status = *interruption};
  SignomialSummary result = BarrierMethod(*smooth, first_barrier, limits).Run();
  // A signomial objective was judged in units of its terms at the start. If they have since shrunk
  // tenfold, they may be on their way to zero, and only look stationary.
  const SignomialRow& objective = program.rows[0];
  if (result.status == Status::kLocal && !program.IsGeometric(0) &&
      objective.LogSize(result.log_x) < objective.LogSize(near.log_x) - std::log(10)) {
    return {.status = Status::kStalled, .iterations = result.iterations};
  }
  return result;
}

}  // namespace gp::internal
