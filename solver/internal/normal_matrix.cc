#include "solver/internal/normal_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "solver/internal/checkpoint.h"

namespace gp::internal {
namespace {

// Rows up to this long always go into the sparse factor.
constexpr int kShortRow = 40;
// The shares by which the diagonal is raised, one after another, until the matrix factors.
constexpr std::array kShifts = {2e-15, 1e-13, 1e-11, 1e-8, 1e-5};

// Takes the longest rows, as many as minimises a rough count of operations: a row left in costs a
// dense block, and a row taken out costs a pass in each solve.
std::vector<int> ChooseLongRows(const SparseRows& pattern, int columns) {
  std::vector<int> rows;
  double assembly = 0;
  for (int r = 0; r < pattern.rows(); ++r) {
    if (pattern.Length(r) <= kShortRow) continue;
    rows.push_back(r);
    assembly += std::pow(pattern.Length(r), 2);
  }
  std::ranges::stable_sort(rows, std::greater{}, [&](int r) { return pattern.Length(r); });
  std::size_t best_count = 0;
  double best_cost = INFINITY;
  for (std::size_t count = 0; count <= rows.size(); ++count) {
    const double longest = count < rows.size() ? pattern.Length(rows[count]) : 0;
    const auto k = static_cast<double>(count);
    const double cost = assembly + std::pow(longest, 3) / 20 + k * (40 + k) * columns;
    if (cost < best_cost) {
      best_cost = cost;
      best_count = count;
    }
    assembly -= longest * longest;
  }
  rows.resize(best_count);
  return rows;
}

}  // namespace

NormalMatrix::NormalMatrix(const SparseRows& pattern, int columns, Weights weights)
    : signs_(weights),
      order_(columns),
      long_rows_(ChooseLongRows(pattern, columns)),
      scratch_(columns) {
  std::iota(order_.begin(), order_.end(), 0);
  Arrange(pattern);
  FindPattern();
  order_ = cholesky_.Order(lower_);
  Arrange(pattern);
  FindPattern();
  const bool definite = weights == Weights::kPositive || long_rows_.empty();
  cholesky_.Analyze(lower_, definite ? Cholesky::Pivots::kPositive : Cholesky::Pivots::kNonzero);
  long_factors_.resize(long_rows_.size());
}

// Walking the columns in their new order leaves each row sorted.
void NormalMatrix::Arrange(const SparseRows& pattern) {
  std::vector<bool> is_long(pattern.rows());
  for (const int r : long_rows_) is_long[r] = true;
  std::vector<int> source;
  const SparseRows columns = pattern.Transposed(static_cast<int>(order_.size()), &source);
  rows_ = pattern;
  source_.resize(source.size());
  std::vector<int> next = pattern.start;
  use_start_ = {0};
  uses_.clear();
  uses_.reserve(source.size());
  for (int place = 0; const int j : order_) {
    for (int q = columns.start[j]; q < columns.start[j + 1]; ++q) {
      const int row = columns.column[q];
      const int entry = next[row]++;
      rows_.column[entry] = place;
      source_[entry] = source[q];
      if (!is_long[row]) uses_.push_back({row, entry});
    }
    use_start_.push_back(static_cast<int>(uses_.size()));
    ++place;
  }
}

// Each row of the lower triangle ends with its diagonal.
void NormalMatrix::FindPattern() {
  lower_ = {};
  std::vector<int> seen_in(order_.size(), -1);
  for (int j = 0; j < std::ssize(order_); ++j) {
    for (int u = use_start_[j]; u < use_start_[j + 1]; ++u) {
      for (int p = rows_.start[uses_[u].row]; p < uses_[u].entry; ++p) {
        const int i = rows_.column[p];
        if (seen_in[i] != j) lower_.Add(i, 0);
        seen_in[i] = j;
      }
    }
    lower_.Add(j, 0);
    lower_.EndRow();
    Checkpoint(lower_.Length(j));
  }
}

void NormalMatrix::Assemble(const Vector& weights, double shift) {
  std::ranges::fill(scratch_, 0);
  for (int j = 0; j < lower_.rows(); ++j) {
    for (int u = use_start_[j]; u < use_start_[j + 1]; ++u) {
      const auto [row, entry] = uses_[u];
      const double factor = weights[row] * rows_.value[entry];
#pragma GCC unroll 4
      for (int p = rows_.start[row]; p <= entry; ++p) {
        scratch_[rows_.column[p]] += factor * rows_.value[p];
      }
    }
    scratch_[j] = scratch_[j] * (1 + shift) + 1e-150;
    for (int p = lower_.start[j]; p < lower_.start[j + 1]; ++p) {
      lower_.value[p] = std::exchange(scratch_[lower_.column[p]], 0);
    }
  }
  // Where only a long row holds a variable in place, a trace of its diagonal keeps S definite.
  for (const int r : long_rows_) {
    for (int p = rows_.start[r]; p < rows_.start[r + 1]; ++p) {
      const int diagonal = lower_.start[rows_.column[p] + 1] - 1;
      lower_.value[diagonal] += shift * weights[r] * rows_.value[p] * rows_.value[p];
    }
  }
}

void NormalMatrix::RankOneFactor::SolveLower(Vector& in_out) const {
  double sum = 0;
  for (std::size_t j = 0; j < in_out.size(); ++j) {
    in_out[j] -= left[j] * std::exchange(sum, sum + right[j] * in_out[j]);
  }
}

void NormalMatrix::RankOneFactor::SolveUpper(Vector& in_out) const {
  double sum = 0;
  for (std::size_t j = in_out.size(); j-- > 0;) {
    in_out[j] -= right[j] * std::exchange(sum, sum + left[j] * in_out[j]);
  }
}

// With t_j = 1 / w + sum_{i < j} p_i^2 / d_i, the new diagonal is d_j t_{j+1} / t_j. Nothing in it
// is subtracted, if the weights are positive.
void NormalMatrix::FactorLongRows(const Vector& weights) {
  cholesky_.InvertDiagonal(inverse_diagonal_);
  for (std::size_t i = 0; i < long_rows_.size(); ++i) {
    auto& [p, right] = long_factors_[i];
    p.assign(order_.size(), 0);
    rows_.AddRow(long_rows_[i], 1, p);
    cholesky_.SolveLower(p);
    for (std::size_t earlier = 0; earlier < i; ++earlier) long_factors_[earlier].SolveLower(p);
    right.resize(p.size());
    const double weight = weights[long_rows_[i]];
    double t = weight == 0 ? 1e300 : 1 / weight;
    for (std::size_t j = 0; j < p.size(); ++j) {
      right[j] = p[j] * inverse_diagonal_[j];
      const double before = std::exchange(t, t + p[j] * right[j]);
      inverse_diagonal_[j] *= before / t;
      p[j] /= before;
    }
  }
}

bool NormalMatrix::Factor(const Vector& values, const Vector& weights) {
  for (std::size_t p = 0; p < source_.size(); ++p) rows_.value[p] = values[source_[p]];
  if (signs_ == Weights::kSigned) {
    // A shift beyond the rounding errors would hide negative curvature.
    Assemble(weights, kShifts[0]);
    if (!cholesky_.Factor(lower_)) return false;
    FactorLongRows(weights);
    return std::ranges::all_of(inverse_diagonal_, [](double entry) { return entry > 0; });
  }
  for (const double shift : kShifts) {
    Assemble(weights, shift);
    if (!cholesky_.Factor(lower_)) continue;
    FactorLongRows(weights);
    return true;
  }
  return false;
}

void NormalMatrix::Solve(Vector& in_out) {
  for (std::size_t j = 0; j < order_.size(); ++j) scratch_[j] = in_out[order_[j]];
  cholesky_.SolveLower(scratch_);
  for (const RankOneFactor& factor : long_factors_) factor.SolveLower(scratch_);
  for (std::size_t j = 0; j < order_.size(); ++j) scratch_[j] *= inverse_diagonal_[j];
  for (const RankOneFactor& factor : long_factors_ | std::views::reverse) {
    factor.SolveUpper(scratch_);
  }
  cholesky_.SolveUpper(scratch_);
  for (std::size_t j = 0; j < order_.size(); ++j) in_out[order_[j]] = scratch_[j];
}

}  // namespace gp::internal
