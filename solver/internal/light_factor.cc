#include "solver/internal/light_factor.h"

#include <algorithm>
#include <array>
#include <utility>

#include "solver/internal/checkpoint.h"

namespace gp::internal {
namespace {

constexpr int kWidestUpdate = 4;

// Row j of L holds the columns on the paths from the matrix's own entries up the elimination tree.
// The matrix's entries come first in each row, in their order.
SparseRows FactorPattern(const SparseRows& lower) {
  SparseRows pattern;
  std::vector<int> parent(lower.rows(), -1), seen_in(lower.rows(), -1);
  for (int j = 0; j < lower.rows(); ++j) {
    for (int p = lower.start[j]; p < lower.start[j + 1]; ++p) {
      pattern.Add(lower.column[p], 0);
      seen_in[lower.column[p]] = j;
    }
    for (std::size_t p = pattern.start[j]; p < pattern.column.size(); ++p) {
      const int k = pattern.column[p];
      if (k == j) continue;
      if (parent[k] < 0) parent[k] = j;
      if (std::exchange(seen_in[parent[k]], j) != j) pattern.Add(parent[k], 0);
    }
    pattern.EndRow();
    Checkpoint(pattern.Length(j));
  }
  return pattern;
}

}  // namespace

LightFactor::LightFactor(const SparseRows& lower)
    : inverse_pivots_(lower.rows()), work_(lower.rows()) {
  const SparseRows pattern = FactorPattern(lower);
  std::vector<int> source;
  columns_ = pattern.Transposed(lower.rows(), &source);
  places_.resize(lower.column.size());
  for (int p = 0; p < std::ssize(source); ++p) {
    const int row = columns_.column[p];
    const int in_row = source[p] - pattern.start[row];
    if (in_row < lower.Length(row)) places_[lower.start[row] + in_row] = p;
  }
  ListUpdates();
}

void LightFactor::ListUpdates() {
  // Whether column k has the rows of the one before, but for that one's diagonal.
  const auto continues = [&](int k) {
    return columns_.Length(k - 1) == columns_.Length(k) + 1 &&
           columns_.column[columns_.start[k - 1] + 1] == k;
  };
  std::vector<int> source;
  const SparseRows rows = columns_.Transposed(columns_.rows(), &source);
  for (int j = 0; j < rows.rows(); ++j) {
    Update* last = nullptr;
    for (int p = rows.start[j]; p < rows.start[j + 1] - 1; ++p) {
      const int k = rows.column[p];
      if (last && last->first + last->width == k && last->width < kWidestUpdate && continues(k)) {
        ++last->width;
      } else {
        last = &updates_.emplace_back(Update{k, 1, columns_.start[k + 1] - source[p]});
      }
    }
    update_start_.push_back(static_cast<int>(updates_.size()));
  }
}

template <int kWidth>
void LightFactor::Apply(const Update& update) {
  std::array<const double*, kWidth> entries{};
  std::array<double, kWidth> factors{};
  for (int c = 0; c < kWidth; ++c) {
    const int k = update.first + c;
    entries[c] = &columns_.value[columns_.start[k + 1] - update.length];
    factors[c] = entries[c][0] * columns_.value[columns_.start[k]];
  }
  const int* rows = &columns_.column[columns_.start[update.first + 1] - update.length];
  double* work = work_.data();
  for (int i = 0; i < update.length; ++i) {
    double sum = work[rows[i]];
#pragma GCC unroll 4
    for (int c = 0; c < kWidth; ++c) sum -= factors[c] * entries[c][i];
    work[rows[i]] = sum;
  }
}

void LightFactor::Factor(const SparseRows& lower) {
  Vector& values = columns_.value;
  std::ranges::fill(values, 0);
  for (std::size_t p = 0; p < places_.size(); ++p) values[places_[p]] = lower.value[p];
  for (int j = 0; j < columns_.rows(); ++j) {
    for (int u = update_start_[j]; u < update_start_[j + 1]; ++u) {
      const Update& update = updates_[u];
      switch (update.width) {
        case 1:
          Apply<1>(update);
          break;
        case 2:
          Apply<2>(update);
          break;
        case 3:
          Apply<3>(update);
          break;
        default:
          Apply<kWidestUpdate>(update);
      }
    }
    const int diagonal = columns_.start[j];
    values[diagonal] += std::exchange(work_[j], 0);
    const double inverse = 1 / values[diagonal];
    inverse_pivots_[j] = inverse;
    for (int p = diagonal + 1; p < columns_.start[j + 1]; ++p) {
      values[p] = inverse * (values[p] + std::exchange(work_[columns_.column[p]], 0));
    }
  }
}

void LightFactor::SolveLower(Vector& in_out) const {
  for (int j = 0; j < columns_.rows(); ++j) {
    const double known = in_out[j];
    for (int p = columns_.start[j] + 1; p < columns_.start[j + 1]; ++p) {
      in_out[columns_.column[p]] -= known * columns_.value[p];
    }
  }
}

// The sum runs up the column, so that the entry which was found last is needed last.
void LightFactor::SolveUpper(Vector& in_out) const {
  for (int j = columns_.rows() - 1; j >= 0; --j) {
    double sum = in_out[j];
    for (int p = columns_.start[j + 1] - 1; p > columns_.start[j]; --p) {
      sum -= columns_.value[p] * in_out[columns_.column[p]];
    }
    in_out[j] = sum;
  }
}

}  // namespace gp::internal
