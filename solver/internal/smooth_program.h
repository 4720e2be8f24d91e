// A signomial program as Newton's method sees it, in y = log x:
//
//   minimize cost . y  subject to  g_i(y) <= 0 or = 0,   g_i = log plus_i - log minus_i.
//
// With w the terms' shares of a sum and a their exponents, its logarithm has the gradient
// d = sum w_k a_k and the Hessian sum w_k a_k a_k' - d d'. The Lagrangian's Hessian is thus a
// weighted sum of the squares of sparse rows, which is what NormalMatrix factors.
#pragma once

#include <optional>
#include <vector>

#include "solver/internal/normal_matrix.h"
#include "solver/internal/signomial_program.h"
#include "solver/internal/substitution.h"

namespace gp::internal {

class SmoothProgram {
 public:
  // Substitutes the monomial equalities, and moves the objective to the first inequality.
  // `source` must outlive this object.
  SmoothProgram(const SignomialProgram& source, const Vector& log_x, const Vector& duals);

  [[nodiscard]] int variables() const { return static_cast<int>(cost_.size()); }
  [[nodiscard]] int rows() const { return static_cast<int>(source_rows_.size()); }
  // The inequalities come first.
  [[nodiscard]] int inequalities() const { return inequalities_; }
  [[nodiscard]] const Vector& cost() const { return cost_; }
  // The point and the duals that it was made from.
  [[nodiscard]] const Vector& start() const { return start_; }
  [[nodiscard]] const Vector& start_duals() const { return start_duals_; }

  // False where the program has stopped standing for its source.
  [[nodiscard]] bool IsInRange(const Vector& y) const;
  // Computes each g_i.
  void Evaluate(const Vector& y, Vector& values);
  // Computes the derivatives at the point that was last evaluated.
  void Differentiate();
  [[nodiscard]] const SparseRows& jacobian() const { return jacobian_; }
  // Factors the Lagrangian's Hessian + J' diag(weights) J + damping I. False unless that is
  // positive definite.
  [[nodiscard]] bool Factor(const Vector& duals, const Vector& weights, double damping);
  void Solve(Vector& in_out) { matrix_->Solve(in_out); }

  // The point and the duals in the source's variables and rows.
  void Restore(const Vector& y, const Vector& duals, Vector& log_x, Vector& source_duals);

 private:
  // A side of a row that has several terms.
  struct Sum {
    int row;
    double sign;
    int begin, end;  // Its terms.
  };

  [[nodiscard]] SignomialRow BoundObjective(Vector& point) const;
  [[nodiscard]] double CostUnit(const Vector& log_x, double log_bound) const;
  void Load(const SignomialRow& objective, int variables);
  void SelectRows();
  void NumberColumns();
  void FindPatterns();

  const SignomialProgram& source_;
  const bool shifted_;   // The objective need not be positive, so its bound has a constant added.
  Vector source_start_;  // In the source's variables, and then the bound.
  Substitution substitution_;
  // The terms of all the source's rows, each row's plus side and then its minus side.
  SparseRows terms_;
  Vector offsets_;
  std::vector<int> side_start_ = {0};
  Vector shares_, differentiated_shares_;

  std::vector<int> source_rows_;       // The rows that still hold a variable.
  std::vector<int> source_variables_;  // The variables that they hold.
  int inequalities_ = 0;
  Vector cost_, start_, start_duals_;

  std::vector<Sum> sums_;
  SparseRows jacobian_;
  // For each sum its terms and its gradient, then the Jacobian's rows, then the identity's.
  SparseRows squares_;
  Vector square_weights_;
  std::optional<NormalMatrix> matrix_;
};

}  // namespace gp::internal
