#pragma once

#include <vector>

#include "solver/internal/standard_form.h"
#include "solver/program.h"
#include "solver/solve.h"

namespace gp::internal {

// Reduces a program to standard form, and maps a solution back. It fixes each variable that an
// equality or a pair of bounds determines, keeps the tightest bound on each side, drops constant
// rows and dependent equalities, and scales monomial rows to a largest exponent of 1.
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
  void FixVariables();
  void DropConstantRows();
  void DropDependentEqualities();

  // A monomial row with one free variable.
  struct Bound {
    int row = -1;
    double exponent = 0;
    double value = 0;
  };
  // The rows that fix a variable; an equality is both of them.
  struct Fixing {
    int variable;
    Bound lower, upper;
  };

  double tolerance_;
  double violation_ = 0;
  int first_equality_ = 0;
  SparseRows terms_;
  Vector offsets_;
  std::vector<int> row_start_ = {0};

  std::vector<bool> dropped_;  // By row.
  std::vector<bool> fixed_;    // By variable.
  Vector fixed_values_;        // Zero for a free variable.
  std::vector<Fixing> fixings_;
  std::vector<int> columns_;     // Each variable's place in the standard form, or -1.
  std::vector<int> kept_terms_;  // Each standard term's place in terms_.
  Vector scales_;
};

}  // namespace gp::internal
