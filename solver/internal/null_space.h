#pragma once

#include <vector>

#include "solver/internal/sparse_rows.h"

namespace gp::internal {

// The work grows as the cube of the columns. At this many it is like one iteration of a small
// solve.
inline constexpr int kMostDenseColumns = 80;

// A basis of the vectors d with matrix * d = 0. Entries that are only rounding error are zero.
[[nodiscard]] std::vector<Vector> NullSpace(const SparseRows& matrix, int columns);

}  // namespace gp::internal
