#pragma once

#include <vector>

#include "solver/internal/standard_form.h"
#include "solver/internal/substitution.h"
#include "solver/program.h"
#include "solver/solve.h"

namespace gp::internal {

// Reduces a program to standard form, and maps a solution back. It substitutes equalities, keeps
// the tightest bound on each side of a variable, and fixes the variables that an equality, a pair
// of bounds or a row with no room to spare determines. It drops constant rows and dependent
// equalities, and scales monomial rows to a largest exponent of 1.
class Presolve {
 public:
  // Throws std::invalid_argument on a malformed program.
  Presolve(const Program& program, double tolerance);

  // True if the reductions alone found a contradiction.
  [[nodiscard]] bool infeasible() const { return violation_ > tolerance_; }
  [[nodiscard]] StandardForm Reduce();
  // Fills the point, its cost and the duals.
  void Restore(const Point& point, Summary& summary) const;

 private:
  // Rows are the objective, then the inequalities, then the equalities.
  [[nodiscard]] int rows() const { return static_cast<int>(row_start_.size()) - 1; }
  [[nodiscard]] int Size(int row) const { return row_start_[row + 1] - row_start_[row]; }
  [[nodiscard]] double LogSum(int row, const Vector& y) const;
  void Load(const Program& program);
  void SubstituteEqualities(int variables);
  void FixVariables();
  void ApplyBound(int row);
  void ApplyIfForcing(int row);
  void Fix(int variable);
  void DropConstantRows();
  void DropDependentEqualities();

  // A monomial row with one free variable.
  struct Bound {
    int row = -1;
    double exponent = 0;
    double value = 0;
  };
  // A row that can only just be met, and the range of fixings_ that it caused.
  struct Forcing {
    int row;
    std::size_t begin, end;
  };
  void RestoreForcingDual(const Forcing& forcing, Vector& nu, Vector& gradient) const;

  double tolerance_;
  double violation_ = 0;
  int first_equality_ = 0;
  SparseRows terms_;
  Vector offsets_;
  std::vector<int> row_start_ = {0};
  Substitution substitution_;

  std::vector<bool> dropped_;         // By row.
  std::vector<bool> fixed_;           // By variable.
  Vector fixed_values_;               // Zero for a free variable.
  std::vector<Bound> lower_, upper_;  // An equality is both.
  std::vector<int> fixings_;          // The fixed variables, in order.
  std::vector<Forcing> forcings_;
  SparseRows uses_;                // The terms of each variable.
  std::vector<int> monomial_row_;  // By term: its row if it stands alone, or -1.
  std::vector<int> free_count_;    // By monomial row.
  std::vector<int> new_bounds_;

  std::vector<int> columns_;     // Each variable's place in the standard form, or -1.
  std::vector<int> kept_terms_;  // Each standard term's place in terms_.
  Vector scales_;
};

}  // namespace gp::internal
