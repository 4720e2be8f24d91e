// In log x a monomial equality is linear, a . y + b = 0, and so gives one variable in terms of the
// others. Engineering models define most of their variables in this way. Putting the definitions in
// leaves a much smaller program, and a better conditioned one.
#pragma once

#include <vector>

#include "solver/internal/row_sum.h"
#include "solver/internal/sparse_rows.h"
#include "solver/program.h"

namespace gp::internal {

class Substitution {
 public:
  Substitution() = default;
  // Rewrites `terms` and their `offsets` without the variables that it eliminates. `equations` are
  // those of the terms that must be zero. One that is used, or that follows from those used, is
  // left with no variables. One that would fill the terms with many variables is left to hold as a
  // row.
  Substitution(SparseRows& terms, Vector& offsets, std::vector<int> equations, int variables);

  // Fills in the eliminated variables from the others.
  void Complete(Vector& y) const;
  // Given the duals of the other terms, adds those of the equations that were used: the ones with
  // which the Lagrangian is stationary in the eliminated variables.
  void CompleteDuals(Vector& term_duals) const;

 private:
  // An equation, less multiples of earlier pivots' rows, and divided by its entry for `variable`.
  struct Pivot {
    int equation;
    int variable;
    double entry;
    double offset;
  };

  void Eliminate(int equation, double offset, RowSum& row);
  [[nodiscard]] int ChoosePivot(const std::vector<Power>& row) const;
  void Rewrite(SparseRows& terms, Vector& offsets, RowSum& row) const;

  SparseRows original_;
  std::vector<Pivot> pivots_;
  std::vector<int> pivot_of_;  // By variable; -1 if it stays.
  // An LU factorisation, with a row for each pivot: its other variables, which only later pivots
  // eliminate, and the multiples of the earlier pivots that were taken from it.
  SparseRows upper_, lower_;
  // By variable: about how many terms and definitions hold it by now, and the largest factor by
  // which it enters the definition of another.
  Vector uses_, growth_;
};

}  // namespace gp::internal
