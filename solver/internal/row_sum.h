#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "solver/internal/sparse_rows.h"

namespace gp::internal {

// Adds up sparse rows in time that is proportional to their lengths.
class RowSum {
 public:
  explicit RowSum(int columns) : entries_(columns) {}

  void Add(int column, double value) {
    if (value == 0) return;
    Entry& entry = entries_[column];
    if (entry.magnitude == 0) touched_.push_back(column);
    entry.sum += value;
    entry.magnitude += std::abs(value);
  }

  void AddRow(const SparseRows& rows, int row, double factor) {
    for (int p = rows.start[row]; p < rows.start[row + 1]; ++p) {
      Add(rows.column[p], factor * rows.value[p]);
    }
  }

  // Removes an entry from the sum. One that cancelled but for rounding errors is zero.
  double Take(int column) {
    const auto [sum, magnitude] = std::exchange(entries_[column], {});
    return std::abs(sum) > 1e-13 * magnitude ? sum : 0;
  }

  // Calls use(column, value) for each nonzero entry, and empties the sum.
  template <typename Use>
  void Drain(Use use) {
    for (const int column : touched_) {
      const double value = Take(column);
      if (value != 0) use(column, value);
    }
    touched_.clear();
  }

  // Moves the sum to a new last row of `rows`.
  void DrainInto(SparseRows& rows) {
    Drain([&](int column, double value) { rows.Add(column, value); });
    rows.EndRow();
  }

 private:
  struct Entry {
    double sum = 0;
    double magnitude = 0;
  };
  std::vector<Entry> entries_;
  std::vector<int> touched_;
};

}  // namespace gp::internal
