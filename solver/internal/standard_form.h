// What the interior-point method solves:
//
//   minimize cost . y  subject to  log sum_{k in block} exp(a_k . y + b_k) <= 0  for each block,
//                                  a_k . y + b_k = 0  for each term after the last block.
#pragma once

#include <vector>

#include "solver/internal/sparse_rows.h"

namespace gp::internal {

struct StandardForm {
  Vector cost;
  SparseRows exponents;  // a_k
  Vector offsets;        // b_k
  std::vector<int> block_start = {0};
  // For each term, the factor by which presolve scaled its row.
  Vector scale;

  [[nodiscard]] int variables() const { return static_cast<int>(cost.size()); }
  [[nodiscard]] int terms() const { return exponents.rows(); }
  [[nodiscard]] int blocks() const { return static_cast<int>(block_start.size()) - 1; }
  [[nodiscard]] int inequality_terms() const { return block_start.back(); }

  [[nodiscard]] bool HasPatternOf(const StandardForm& other) const {
    return variables() == other.variables() && block_start == other.block_start &&
           exponents.start == other.exponents.start && exponents.column == other.exponents.column;
  }
};

// A primal-dual point, or a step from one.
struct Point {
  Vector y;
  Vector nu;  // The dual of each term.
  Vector z;   // The slack of each term of an inequality.
};

}  // namespace gp::internal
