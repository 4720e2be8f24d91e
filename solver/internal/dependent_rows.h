#pragma once

#include <vector>

#include "solver/internal/sparse_rows.h"

namespace gp::internal {

struct DependentRow {
  int row = 0;
  // The value of row . y + offset wherever the earlier equations hold.
  double mismatch = 0;
};

// The equations row . y + offset = 0 whose rows are combinations of earlier ones. Gives up on the
// rest once elimination fills in heavily: the Newton system copes with them, only less exactly.
[[nodiscard]] std::vector<DependentRow> FindDependentRows(const SparseRows& rows,
                                                          const Vector& offsets, int columns);

}  // namespace gp::internal
