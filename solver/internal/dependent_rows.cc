#include "solver/internal/dependent_rows.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "solver/internal/checkpoint.h"

namespace gp::internal {

// Gaussian elimination, a row at a time.
std::vector<DependentRow> FindDependentRows(const SparseRows& rows, const Vector& offsets,
                                            int columns) {
  std::vector<DependentRow> dependent;
  SparseRows basis;  // Each row is 1 at its pivot, which is not stored.
  Vector basis_offsets;
  std::vector<int> pivots, basis_row(columns, -1), uses(columns);
  for (const int j : rows.column) ++uses[j];
  auto budget = 100'000 + 20 * std::ssize(rows.column);

  for (int r = 0; r < rows.rows() && budget > 0; ++r) {
    std::map<int, double> row;
    std::set<int> pending;
    double offset = offsets[r], size = 0;
    const auto add = [&](const SparseRows& from, int index, double factor) {
      Checkpoint(from.Length(index));
      for (int p = from.start[index]; p < from.start[index + 1]; ++p, --budget) {
        row[from.column[p]] += factor * from.value[p];
        size = std::max(size, std::abs(factor * from.value[p]));
        if (basis_row[from.column[p]] >= 0) pending.insert(basis_row[from.column[p]]);
      }
    };
    add(rows, r, 1);
    // A basis row holds only pivots of later ones, so the earliest goes first.
    while (!pending.empty()) {
      const int b = pending.extract(pending.begin()).value();
      const double factor = -row.extract(pivots[b]).mapped();
      add(basis, b, factor);
      offset += factor * basis_offsets[b];
    }
    std::erase_if(row, [&](const auto& entry) { return std::abs(entry.second) <= 1e-12 * size; });
    if (row.empty()) {
      dependent.push_back({r, offset});
      continue;
    }
    // Of the entries large enough to be stable, the rarest column causes the least fill.
    double largest = 0;
    for (const auto& [j, value] : row) largest = std::max(largest, std::abs(value));
    const auto [pivot, scale] = *std::ranges::min_element(row, {}, [&](const auto& entry) {
      return std::pair(std::abs(entry.second) < 0.3 * largest, uses[entry.first]);
    });
    for (const auto& [j, value] : row) {
      if (j != pivot) basis.Add(j, value / scale);
    }
    basis_row[pivot] = basis.rows();
    basis.EndRow();
    pivots.push_back(pivot);
    basis_offsets.push_back(offset / scale);
  }
  return dependent;
}

}  // namespace gp::internal
