#include "solver/internal/interior_point.h"

#include <numeric>
#include <optional>

namespace gp::internal {
namespace {

// The error of a variable can be the square root of the gap, so the method goes this far past the
// tolerance while it gains quickly.
constexpr double kPolish = 1e-4;
constexpr int kPatience = 15;

// A step in the homogeneous model is `step` plus `growth` times the iterate itself, where growth
// is d tau / tau. Keeping the second part aside avoids cancelling it against the first.
struct Direction {
  Point step;
  double kappa = 0;
  double growth = 0;
};

class PathFollower {
 public:
  PathFollower(const StandardForm& form, NewtonSystem& system, const Strategy& strategy,
               const Limits& limits)
      : form_(form),
        system_(system),
        strategy_(strategy),
        limits_(limits),
        pairs_(form.inequality_terms()),
        column_size_(form.variables(), 1e-300),
        values_(form.terms()),
        log_share_(form.terms()),
        primal_residual_(form.terms()),
        right_{Vector(form.variables()), Vector(form.terms()), Vector(pairs_)} {
    for (std::size_t p = 0; p < form.exponents.value.size(); ++p) {
      double& size = column_size_[form.exponents.column[p]];
      size = std::max(size, std::abs(form.exponents.value[p]));
    }
    for (int j = 0; j < form.variables(); ++j) {
      column_size_[j] = std::max(column_size_[j], std::abs(form.cost[j]));
    }
  }

  Outcome Run() {
    Outcome best{.status = Status::kStalled};
    if (strategy_.warm_start) {
      StartNear(*strategy_.warm_start);
    } else if (!StartCold()) {
      best.point = point_;
      return best;
    }
    best.point = point_;
    Evaluate();
    const double tolerance = limits_.options().tolerance;
    double progress = 1, progress_mark = 1;
    for (int idle = 0;; ++best.iterations) {
      const Errors errors = Measure();
      const bool gained = errors.Worst() < 0.7 * best.errors.Worst();
      if (errors.Worst() < best.errors.Worst()) {
        best.errors = errors;
        best.point = point_;
      }
      const bool solved = best.errors.Worst() <= tolerance;
      if (gained || (!solved && progress < 0.5 * progress_mark && progress > 1e-24)) {
        idle = 0;
        progress_mark = progress;
      } else {
        ++idle;
      }

      std::optional<Status> end = limits_.Interruption();
      if (best.iterations >= strategy_.max_iterations) end = Status::kIterationLimit;
      if (!end && !solved) end = Certificate();
      const int polish_patience = best.errors.Worst() > 0.01 * tolerance ? 3 : 1;
      if (solved && (idle >= polish_patience || best.errors.Worst() <= kPolish * tolerance)) {
        end = Status::kOptimal;
      }
      if (!end && (idle >= kPatience || !Step(progress))) end = Status::kStalled;
      if (end) {
        best.status = solved ? Status::kOptimal : *end;
        return best;
      }
    }
  }

 private:
  // Least squares brings the terms of each block near equal shares of 1. Rescaling a variable
  // moves this point with it, and so leaves every later step the same.
  bool StartCold() {
    point_ = {Vector(form_.variables()), Vector(form_.terms(), 1), Vector(pairs_, 1)};
    if (!system_.Factor(point_)) return false;
    Evaluate();
    for (int k = 0; k < form_.terms(); ++k) right_.primal[k] = -primal_residual_[k];
    system_.Solve(point_, right_, INFINITY, direction_.step);
    point_.y = direction_.step.y;
    Evaluate();

    double violation = 0;
    for (int k = 0; k < pairs_; ++k) {
      point_.z[k] = log_share_[k] - values_[k];
      violation += std::pow(std::min(point_.z[k], 0.0), 2) / pairs_;
    }
    const double least_slack = 1 + std::sqrt(violation);
    for (int k = 0; k < pairs_; ++k) {
      point_.z[k] = std::max(point_.z[k], least_slack);
      point_.nu[k] = 1 / point_.z[k];
    }
    std::fill(point_.nu.begin() + pairs_, point_.nu.end(), 0);
    // The duals get the size at which they could balance the cost.
    double cost = 0, pull = 0;
    for (int j = 0; j < form_.variables(); ++j) cost += std::abs(form_.cost[j]);
    for (int k = 0; k < pairs_; ++k) {
      for (int p = form_.exponents.start[k]; p < form_.exponents.start[k + 1]; ++p) {
        if (form_.cost[form_.exponents.column[p]] != 0) {
          pull += point_.nu[k] * std::abs(form_.exponents.value[p]);
        }
      }
    }
    kappa_ = cost > 0 && pull > 0 ? cost / pull : 1;
    for (double& nu : point_.nu) nu *= kappa_;
    return true;
  }

  // Moves a solution back from the boundary, as far as the new program's residuals call for.
  void StartNear(const Point& solution) {
    point_ = solution;
    Evaluate();
    double change = 0, total = 0;
    for (int k = 0; k < form_.terms(); ++k) {
      change += std::abs(point_.nu[k] * primal_residual_[k]);
      total += std::abs(point_.nu[k]);
    }
    for (const double residual : dual_residual_) change += std::abs(residual);
    total = std::max(total, 1.0);
    const double distance = std::clamp(3 * change / total, 1e-4, 1.0);
    const double typical = total / std::max(pairs_, 1);
    kappa_ = distance * typical;
    for (int k = 0; k < pairs_; ++k) {
      double& nu = point_.nu[k];
      double& z = point_.z[k];
      // The larger of the pair stays, and the other puts their product on the central path.
      if (nu > z * typical) {
        nu = std::max(nu, std::sqrt(kappa_ * typical));
      } else {
        nu = kappa_ / std::max(z, std::sqrt(kappa_ / typical));
      }
      z = kappa_ / nu;
    }
  }

  void Evaluate() {
    for (int k = 0; k < form_.terms(); ++k) {
      values_[k] = form_.exponents.RowDot(k, point_.y) + form_.offsets[k];
    }
    for (int i = 0; i < form_.blocks(); ++i) {
      const int begin = form_.block_start[i], end = form_.block_start[i + 1];
      if (end - begin == 1) continue;
      const double inverse = 1 / BlockSum(point_.nu, i);
      for (int k = begin; k < end; ++k) log_share_[k] = std::log(point_.nu[k] * inverse);
    }
    primal_residual_ = values_;
    for (int k = 0; k < pairs_; ++k) primal_residual_[k] += point_.z[k] - log_share_[k];
    dual_residual_ = form_.cost;
    form_.exponents.AddRows(1, point_.nu, dual_residual_);
  }

  [[nodiscard]] double BlockSum(const Vector& per_term, int block) const {
    return std::accumulate(per_term.begin() + form_.block_start[block],
                           per_term.begin() + form_.block_start[block + 1], 0.0);
  }

  // The errors of y and nu in the program itself. The slacks play no part.
  [[nodiscard]] Errors Measure() const {
    Errors errors{0, 0, 0};
    double largest_sum = 1;
    for (int i = 0; i < form_.blocks(); ++i) {
      const int begin = form_.block_start[i], end = form_.block_start[i + 1];
      double gap = 0;
      bool may_exceed = false;
      for (int k = begin; k < end; ++k) {
        gap += point_.nu[k] * (log_share_[k] - values_[k]);
        may_exceed |= values_[k] > log_share_[k];
      }
      errors.gap += std::abs(gap);
      if (end - begin == 1) {
        errors.primal = std::max(errors.primal, values_[begin] / form_.scale[begin]);
      } else if (may_exceed) {
        double sum = 0;
        for (int k = begin; k < end; ++k) sum += std::exp(std::min(values_[k], 600.0));
        largest_sum = std::max(largest_sum, sum);
      }
    }
    errors.primal = std::max(errors.primal, std::log(largest_sum));
    for (int k = pairs_; k < form_.terms(); ++k) {
      errors.primal = std::max(errors.primal, std::abs(values_[k]) / form_.scale[k]);
      errors.gap += std::abs(point_.nu[k] * values_[k]);
    }
    for (int j = 0; j < form_.variables(); ++j) {
      errors.dual = std::max(errors.dual, std::abs(dual_residual_[j]) / column_size_[j]);
    }
    // Huge duals cannot cancel more exactly than they are rounded.
    errors.dual /= std::clamp(1e-6 * LargestMagnitude(point_.nu), 1.0, 1e3);
    return std::isfinite(errors.gap) ? errors : Errors{};
  }

  // kappa is the amount by which the dual value exceeds the primal one. If it swamps everything
  // else, one of the two is running off to infinity.
  [[nodiscard]] std::optional<Status> Certificate() const {
    if (kappa_ < 1e3) return std::nullopt;
    const double fall = -Dot(form_.cost, point_.y);
    double rise = 0, imbalance = 0, excess = 1;
    for (int k = 0; k < form_.terms(); ++k) {
      rise += point_.nu[k] * (form_.offsets[k] - log_share_[k]);
      excess = std::max(excess, k < pairs_ ? values_[k] : std::abs(values_[k]));
    }
    for (int j = 0; j < form_.variables(); ++j) {
      imbalance = std::max(imbalance, std::abs(dual_residual_[j] - form_.cost[j]));
    }
    if (rise > 1e7 * (1 + imbalance)) return Status::kInfeasible;
    if (fall > 1e7 * excess) return Status::kUnbounded;
    return std::nullopt;
  }

  [[nodiscard]] double Complementarity() const { return Dot(point_.z, point_.nu) + kappa_; }

  // Asks the residuals to fall by `reduction`, and each product nu z by `shrink` times itself.
  void SetRightSide(double reduction, double shrink, double target) {
    for (int j = 0; j < form_.variables(); ++j) right_.dual[j] = -reduction * dual_residual_[j];
    for (int k = 0; k < form_.terms(); ++k) right_.primal[k] = -reduction * primal_residual_[k];
    for (int k = 0; k < pairs_; ++k) {
      right_.product[k] = target - shrink * point_.nu[k] * point_.z[k];
    }
    kappa_right_ = target - shrink * kappa_;
  }

  // Mehrotra's correction, for the logarithm as well as for the products.
  void AddSecondOrder(const Direction& d, double weight) {
    const auto& [y, nu, z] = point_;
    for (int k = 0; k < pairs_; ++k) {
      right_.product[k] -=
          weight * (d.step.nu[k] + d.growth * nu[k]) * (d.step.z[k] + d.growth * z[k]);
    }
    kappa_right_ -= weight * (d.kappa + d.growth * kappa_) * d.growth;
    for (int i = 0; i < form_.blocks(); ++i) {
      const int begin = form_.block_start[i], end = form_.block_start[i + 1];
      if (end - begin == 1) continue;
      const double mean = BlockSum(d.step.nu, i) / BlockSum(nu, i);
      for (int k = begin; k < end; ++k) {
        const double change = d.step.nu[k] / nu[k];
        right_.primal[k] -= weight * 0.5 * (change * change - mean * mean);
      }
    }
  }

  [[nodiscard]] double Coupling(const Point& step) const {
    return Dot(dual_residual_, step.y) - Dot(primal_residual_, step.nu);
  }

  // Solves for the right side, then adds as much of scaling_, the response to a unit of growth, as
  // the homogeneous model's gap equation asks. That equation follows from the other three.
  void Solve(double reduction, Direction& d) {
    system_.Solve(point_, right_, accuracy_, d.step);
    const double total = Complementarity();
    const double products = std::reduce(right_.product.begin(), right_.product.end());
    d.growth = (kappa_right_ + products + reduction * total + Coupling(d.step)) /
               (total - Coupling(scaling_));
    AddScaled(d.growth, scaling_.y, d.step.y);
    AddScaled(d.growth, scaling_.nu, d.step.nu);
    AddScaled(d.growth, scaling_.z, d.step.z);
    d.kappa = kappa_right_ - 2 * d.growth * kappa_;
  }

  [[nodiscard]] double DistanceToBoundary(const Direction& d) const {
    double fastest = std::min(0.0, d.kappa / kappa_);
#pragma omp simd reduction(min : fastest)
    for (int k = 0; k < pairs_; ++k) {
      fastest = std::min(fastest, std::min(d.step.nu[k] / point_.nu[k], d.step.z[k] / point_.z[k]));
    }
    return 1 / std::max(-(fastest + d.growth), 1e-3);
  }

  // What the linearisation of log(nu / lambda) missed goes into the slack, where that is large
  // enough to take it. The rest stays in the residual for the next step.
  void AbsorbCurvature(double kept) {
    for (int k = 0; k < pairs_; ++k) {
      const double missed = primal_residual_[k] - kept * previous_residual_[k];
      double& z = point_.z[k];
      const double taken = std::clamp(missed, -z, 0.25 * z);
      z -= taken;
      primal_residual_[k] -= taken;
    }
  }

  bool Step(double& progress) {
    if (!system_.Factor(point_)) return false;
    const double mu = Complementarity() / (pairs_ + 1);
    // A step need only be exact enough not to spoil what it sets out to gain.
    accuracy_ = 1e-2 * std::max({LargestMagnitude(dual_residual_), std::min(mu, 1e-4), 1e-12});
    SetRightSide(1, 2, 0);
    system_.Solve(point_, right_, accuracy_, scaling_);
    SetRightSide(1, 1, 0);
    Solve(1, predictor_);

    const double reach = std::min(1.0, DistanceToBoundary(predictor_));
    const double centring = std::max(std::pow(1 - reach, 3), strategy_.cautious ? 0.3 : 1e-4);
    SetRightSide(1 - centring, 1, centring * mu);
    AddSecondOrder(predictor_, strategy_.cautious ? reach * reach : 1);
    Solve(1 - centring, direction_);

    const double margin = strategy_.cautious ? 0.3 : std::clamp(0.3 * (1 - reach), 0.01, 0.1);
    const double alpha = std::min(1.0, (1 - margin) * DistanceToBoundary(direction_));
    const double length = alpha / (1 + alpha * direction_.growth);
    if (!(length > 0 && std::isfinite(length))) return false;
    AddScaled(length, direction_.step.y, point_.y);
    AddScaled(length, direction_.step.nu, point_.nu);
    AddScaled(length, direction_.step.z, point_.z);
    kappa_ += length * direction_.kappa;
    progress *= 1 - alpha * (1 - centring);
    previous_residual_.swap(primal_residual_);
    Evaluate();
    AbsorbCurvature(1 - length * (1 - centring + direction_.growth));
    return true;
  }

  const StandardForm& form_;
  NewtonSystem& system_;
  const Strategy& strategy_;
  const Limits& limits_;
  const int pairs_;
  Vector column_size_;

  Point point_;
  double kappa_ = 1;
  Vector values_;     // a_k . y + b_k
  Vector log_share_;  // log(nu_k / lambda), or 0 for a term on its own.
  Vector primal_residual_, previous_residual_, dual_residual_;

  RightSide right_;
  double kappa_right_ = 0;
  double accuracy_ = 0;
  Point scaling_;
  Direction predictor_, direction_;
};

}  // namespace

Outcome FollowCentralPath(const StandardForm& form, NewtonSystem& system, const Strategy& strategy,
                          const Limits& limits) {
  return PathFollower(form, system, strategy, limits).Run();
}

}  // namespace gp::internal
