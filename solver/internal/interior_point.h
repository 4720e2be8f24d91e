// A primal-dual interior-point method with one dual nu_k and one slack z_k for each term. With
// lambda the sum of nu over a term's block, the optimality conditions are
//
//   A' nu + cost = 0,   a_k . y + b_k + z_k = log(nu_k / lambda),   nu_k z_k = 0,   nu, z >= 0.
//
// Only a logarithm of the duals is nonlinear, and a step that keeps them well inside their bounds
// keeps it near its tangent, however far y moves. Nothing can overflow, as exp(a . y) would.
//
// The conditions are embedded in a homogeneous model, whose scale tau falls to zero when there is
// no solution. The iterate is divided by tau after each step, so it then grows along a certificate.
#pragma once

#include <algorithm>
#include <cmath>

#include "solver/internal/limits.h"
#include "solver/internal/newton_system.h"
#include "solver/internal/standard_form.h"

namespace gp::internal {

struct Errors {
  double primal = INFINITY;
  double dual = INFINITY;
  double gap = INFINITY;

  [[nodiscard]] double Worst() const { return std::max({primal, dual, gap}); }
};

struct Outcome {
  // kInfeasible and kUnbounded say that the iterates followed such a certificate. A program with a
  // ray may still have no feasible point.
  Status status = Status::kNotRun;
  Point point;
  Errors errors;
  int iterations = 0;
};

struct Strategy {
  int max_iterations = 0;
  // The solution of a similar program, to start near.
  const Point* warm_start = nullptr;
  // Takes short, well-centred steps.
  bool cautious = false;
};

[[nodiscard]] Outcome FollowCentralPath(const StandardForm& form, NewtonSystem& system,
                                        const Strategy& strategy, const Limits& limits);

}  // namespace gp::internal
