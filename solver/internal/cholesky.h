#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "solver/internal/light_factor.h"
#include "solver/internal/sparse_rows.h"

namespace gp::internal {

// Sparse L D L': by CHOLMOD's supernodal Cholesky where the fill is heavy, which leaves D = I, and
// otherwise by LightFactor. A symmetric matrix is given as the rows of its lower triangle. Throws
// std::bad_alloc if the factor does not fit in memory.
class Cholesky {
 public:
  enum class Pivots { kPositive, kNonzero };

  Cholesky();
  Cholesky(const Cholesky&) = delete;
  Cholesky& operator=(const Cholesky&) = delete;

  // The rows in an order that keeps the factor sparse.
  [[nodiscard]] std::vector<int> Order(const SparseRows& lower);
  // Takes the rows in that order, which spares a permutation in every later call.
  void Analyze(const SparseRows& lower, Pivots pivots);
  // False if a pivot is not of the kind that was analysed for.
  [[nodiscard]] bool Factor(const SparseRows& lower);
  void InvertDiagonal(Vector& inverse) const;
  // These multiply by the inverse of L and of L'.
  void SolveLower(Vector& in_out);
  void SolveUpper(Vector& in_out);

 private:
  struct State;
  std::shared_ptr<State> state_;  // An ordering that is abandoned keeps it alive.
  Pivots pivots_ = Pivots::kPositive;
  std::optional<LightFactor> light_;
};

}  // namespace gp::internal
