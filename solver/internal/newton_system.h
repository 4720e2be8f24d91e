// The linearised optimality conditions, for a step (dy, dnu, dz):
//
//   A' dnu = dual,   A dy - H dnu + dz = primal,   z dnu + nu dz = product.
//
// On a block with lambda = sum nu, H = diag(1 / nu) - 1 1' / lambda. Eliminating dz and dnu leaves
// A' W A, where W = (H + diag(z / nu))^-1 = diag(d) + d d' / (d . z) and d = nu / (1 + z). So each
// term adds a row a_k to the normal matrix, and each sum one more, sum d_k a_k.
#pragma once

#include <optional>
#include <vector>

#include "solver/internal/normal_matrix.h"
#include "solver/internal/standard_form.h"

namespace gp::internal {

struct RightSide {
  Vector dual;
  Vector primal;
  Vector product;
};

class NewtonSystem {
 public:
  // Analyses the pattern. `form` must outlive this object; its numbers may change in between.
  explicit NewtonSystem(const StandardForm& form);

  [[nodiscard]] bool Factor(const Point& point);
  // `point` is the one factored. Refines until the dual equation holds to `accuracy`, or no better.
  void Solve(const Point& point, const RightSide& right, double accuracy, Point& step);

 private:
  void ApplyWeights(Vector& per_term) const;
  void Refine(const Vector& dual, double accuracy, Point& step);

  const StandardForm& form_;
  std::vector<int> sums_;  // The blocks of several terms.
  SparseRows rows_;        // The terms, then the sums.
  Vector weights_;         // One per row.
  std::optional<NormalMatrix> matrix_;
  Vector shift_, residual_, preconditioned_, search_, search_nu_;
};

}  // namespace gp::internal
