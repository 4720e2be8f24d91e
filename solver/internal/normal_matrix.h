#pragma once

#include <vector>

#include "solver/internal/cholesky.h"
#include "solver/internal/sparse_rows.h"

namespace gp::internal {

// Factors M = sum_r weight_r b_r b_r' for rows b_r of a fixed pattern. A long row would make M
// dense, so it is left out of the sparse factor S and put back by the Woodbury identity:
//
//   (S + U W U')^-1 = S^-1 - S^-1 U (W^-1 + U' S^-1 U)^-1 U' S^-1.
//
// M may be singular. Its diagonal is raised a little, so a solve is only approximate.
class NormalMatrix {
 public:
  NormalMatrix(const SparseRows& pattern, int columns);

  // `values` are the entries of the rows, in the order of the pattern. False if they or the
  // weights are too wild to factor.
  [[nodiscard]] bool Factor(const Vector& values, const Vector& weights);
  void Solve(Vector& in_out);

 private:
  void Arrange(const SparseRows& pattern);
  void FindPattern();
  void Assemble(const Vector& weights, double shift);
  [[nodiscard]] bool FactorLongRows(const Vector& weights, double shift);

  std::vector<int> order_;  // The original column at each place. All below is in this order.
  std::vector<int> long_rows_;
  SparseRows rows_;
  std::vector<int> source_;  // For each entry of rows_, its place in `values`.
  // For each column, the short rows that hold it, and the place of that entry in rows_.
  struct Use {
    int row;
    int entry;
  };
  std::vector<int> use_start_;
  std::vector<Use> uses_;

  SparseRows lower_;
  Cholesky cholesky_;
  std::vector<Vector> solved_long_rows_;  // S^-1 U
  Vector capacitance_;                    // The Cholesky factor of W^-1 + U' S^-1 U.
  Vector scratch_;
};

}  // namespace gp::internal
