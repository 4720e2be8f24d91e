// L D L' for a matrix whose factor has short columns, as those of engineering models do. BLAS gains
// nothing on them, and CHOLMOD's own code for them finds the pattern again in each factorisation.
// Here the updates are listed once, and up to four columns with the same rows share a pass.
#pragma once

#include <vector>

#include "solver/internal/sparse_rows.h"

namespace gp::internal {

class LightFactor {
 public:
  // `lower` has the rows of the lower triangle, each ending with its diagonal.
  explicit LightFactor(const SparseRows& lower);

  // There is no pivoting, so a pivot may come out as zero or negative. The caller looks at them.
  void Factor(const SparseRows& lower);
  // One over each entry of D.
  [[nodiscard]] const Vector& inverse_pivots() const { return inverse_pivots_; }
  // These multiply by the inverse of L and of L'.
  void SolveLower(Vector& in_out) const;
  void SolveUpper(Vector& in_out) const;

 private:
  // The last `length` entries of `width` columns from `first` on. They have the same rows, and the
  // first of those is the column that they update.
  struct Update {
    int first;
    int width;
    int length;
  };

  void ListUpdates();
  template <int kWidth>
  void Apply(const Update& update);

  SparseRows columns_;       // Of L, each with its entry of D first.
  std::vector<int> places_;  // For each entry of the matrix, its place in columns_.
  std::vector<int> update_start_ = {0};
  std::vector<Update> updates_;
  Vector inverse_pivots_;
  Vector work_;  // The column that is being made; zero in between.
};

}  // namespace gp::internal
