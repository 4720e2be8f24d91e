// The geometric program that stands for a signomial one near a point. With weights w that sum to 1,
//
//   q = sum q_k  >=  prod (q_k / w_k)^(w_k) = q^,
//
// and the two touch where the weights are the terms' shares. So p <= q^ implies p <= q.
//
// An equality becomes p <= s q^ and q <= s p^, with s^penalty in the objective. Since s bounds the
// true violation, each step lowers the true penalised cost, and the steps cannot oscillate as they
// do under p^ = q^.
//
// An objective p - q becomes (p + a) / (q + b)^, with constants that make the ratio 1 at the point.
// The ratio then falls only if the objective does, whatever its sign.
#pragma once

#include <functional>
#include <vector>

#include "solver/internal/signomial_program.h"

namespace gp::internal {

// Gives the weights by which a sum is condensed.
using Weigher = std::function<Vector(const std::vector<Term>&)>;

[[nodiscard]] Vector Shares(const std::vector<Term>& terms, const Vector& log_x);

struct LocalProgram {
  // The original variables come first.
  Program program;
  // For each signomial row, its index among the inequalities or, if it is a monomial equality,
  // among the equalities. Any other equality has this inequality and the next.
  std::vector<int> places;
  // The amount of the original objective that a unit of the local log cost stands for.
  double log_cost_unit = 0;
};

// `penalties` has one entry for each row, and gives a slack to those where it is positive. Every
// equality that is not geometric needs one.
[[nodiscard]] LocalProgram Localize(const SignomialProgram& source, const Vector& log_x,
                                    const Weigher& weigher, const Vector& penalties,
                                    bool with_objective);

}  // namespace gp::internal
