#pragma once

#include <memory>
#include <vector>

#include "solver/internal/sparse_rows.h"

namespace gp::internal {

// Sparse Cholesky by CHOLMOD, supernodal where the fill is heavy. A symmetric matrix is given as
// the rows of its lower triangle. Throws std::bad_alloc if the factor does not fit in memory.
class Cholesky {
 public:
  Cholesky();
  ~Cholesky();

  // The rows in an order that keeps the factor sparse.
  [[nodiscard]] std::vector<int> Order(const SparseRows& lower);
  // Takes the rows in the order given, which spares a permutation in every later call.
  void Analyze(const SparseRows& lower);
  // False if the matrix is not numerically positive definite.
  [[nodiscard]] bool Factor(const SparseRows& lower);
  // With the matrix factored as L L', these multiply by the inverse of L and of L'.
  void SolveLower(Vector& in_out);
  void SolveUpper(Vector& in_out);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gp::internal
