#pragma once

#include <vector>

#include "solver/internal/cholesky.h"
#include "solver/internal/sparse_rows.h"

namespace gp::internal {

// Factors M = sum_r weight_r b_r b_r' for rows b_r of a fixed pattern. A long row would make M
// dense, so it is left out of the sparse factor S and put back as one more triangular factor:
//
//   S = L D_0 L',   M = L T_1 ... T_k D T_k' ... T_1' L'.
//
// This product form stays accurate when S is nearly singular, where the Woodbury identity cancels.
//
// M may be singular. Its diagonal is raised a little, so a solve is only approximate.
class NormalMatrix {
 public:
  // With weights of either sign, S need not be definite where M is.
  enum class Weights { kPositive, kSigned };

  NormalMatrix(const SparseRows& pattern, int columns, Weights weights);

  // `values` are the entries of the rows, in the order of the pattern. False if positive weights
  // are too wild to factor, or if signed ones do not make M positive definite.
  [[nodiscard]] bool Factor(const Vector& values, const Vector& weights);
  void Solve(Vector& in_out);

 private:
  void Arrange(const SparseRows& pattern);
  void FindPattern();
  void Assemble(const Vector& weights, double shift);
  void FactorLongRows(const Vector& weights);

  // T, for D + w p p' = T D~ T'. Its inverse is I minus the part of left right' below the diagonal.
  struct RankOneFactor {
    Vector left, right;

    void SolveLower(Vector& in_out) const;
    void SolveUpper(Vector& in_out) const;
  };

  Weights signs_;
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
  std::vector<RankOneFactor> long_factors_;
  Vector inverse_diagonal_;  // Of D.
  Vector scratch_;
};

}  // namespace gp::internal
