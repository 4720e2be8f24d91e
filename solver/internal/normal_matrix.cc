#include "solver/internal/normal_matrix.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace gp::internal {
namespace {

// Rows up to this long always go into the sparse factor.
constexpr int kShortRow = 40;

// Takes the longest rows, as many as minimises a rough count of operations: a row left in costs a
// dense block, and a row taken out costs a solve.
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
  double entries = 0;
  for (std::size_t count = 0; count <= rows.size(); ++count) {
    const double longest = count < rows.size() ? pattern.Length(rows[count]) : 0;
    const auto k = static_cast<double>(count);
    const double cost =
        assembly + std::pow(longest, 3) / 20 + k * (30.0 * columns + entries) + k * k * k / 20;
    if (cost < best_cost) {
      best_cost = cost;
      best_count = count;
    }
    assembly -= longest * longest;
    entries += longest;
  }
  rows.resize(best_count);
  return rows;
}

}  // namespace

NormalMatrix::NormalMatrix(const SparseRows& pattern, int columns)
    : order_(columns), long_rows_(ChooseLongRows(pattern, columns)), scratch_(columns) {
  std::iota(order_.begin(), order_.end(), 0);
  Arrange(pattern);
  FindPattern();
  order_ = cholesky_.Order(lower_);
  Arrange(pattern);
  FindPattern();
  cholesky_.Analyze(lower_);
  solved_long_rows_.resize(long_rows_.size());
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
  }
}

void NormalMatrix::Assemble(const Vector& weights, double shift) {
  std::ranges::fill(scratch_, 0);
  for (int j = 0; j < lower_.rows(); ++j) {
    for (int u = use_start_[j]; u < use_start_[j + 1]; ++u) {
      const auto [row, entry] = uses_[u];
      const double factor = weights[row] * rows_.value[entry];
      for (int p = rows_.start[row]; p <= entry; ++p) {
        scratch_[rows_.column[p]] += factor * rows_.value[p];
      }
    }
    scratch_[j] = scratch_[j] * (1 + shift) + 1e-150;
    for (int p = lower_.start[j]; p < lower_.start[j + 1]; ++p) {
      lower_.value[p] = std::exchange(scratch_[lower_.column[p]], 0);
    }
  }
  // Woodbury cancels badly where only a long row holds a variable in place, so S keeps a trace of
  // that row's diagonal.
  for (const int r : long_rows_) {
    for (int p = rows_.start[r]; p < rows_.start[r + 1]; ++p) {
      const int diagonal = lower_.start[rows_.column[p] + 1] - 1;
      lower_.value[diagonal] += shift * weights[r] * rows_.value[p] * rows_.value[p];
    }
  }
}

bool NormalMatrix::FactorLongRows(const Vector& weights, double shift) {
  const auto count = std::ssize(long_rows_);
  capacitance_.resize(count * count);
  Eigen::Map<Eigen::MatrixXd> matrix(capacitance_.data(), count, count);
  for (int i = 0; i < count; ++i) {
    Vector& solved = solved_long_rows_[i];
    solved.assign(order_.size(), 0);
    rows_.AddRow(long_rows_[i], 1, solved);
    cholesky_.Solve(solved);
    for (int j = i; j < count; ++j) matrix(j, i) = rows_.RowDot(long_rows_[j], solved);
    matrix(i, i) = matrix(i, i) * (1 + shift) + 1 / weights[long_rows_[i]];
  }
  return Eigen::LLT<Eigen::Ref<Eigen::MatrixXd>>(matrix).info() == Eigen::Success;
}

bool NormalMatrix::Factor(const Vector& values, const Vector& weights) {
  for (std::size_t p = 0; p < source_.size(); ++p) rows_.value[p] = values[source_[p]];
  for (const double shift : {2e-15, 1e-13, 1e-11, 1e-8, 1e-5}) {
    Assemble(weights, shift);
    if (cholesky_.Factor(lower_) && FactorLongRows(weights, shift)) return true;
  }
  return false;
}

void NormalMatrix::Solve(Vector& in_out) {
  for (std::size_t j = 0; j < order_.size(); ++j) scratch_[j] = in_out[order_[j]];
  cholesky_.Solve(scratch_);
  if (const auto count = std::ssize(long_rows_); count > 0) {
    Vector share(count);
    for (int i = 0; i < count; ++i) share[i] = rows_.RowDot(long_rows_[i], scratch_);
    const Eigen::Map<Eigen::MatrixXd> factor(capacitance_.data(), count, count);
    Eigen::Map<Eigen::VectorXd> shares(share.data(), count);
    factor.triangularView<Eigen::Lower>().solveInPlace(shares);
    factor.triangularView<Eigen::Lower>().transpose().solveInPlace(shares);
    for (int i = 0; i < count; ++i) AddScaled(-share[i], solved_long_rows_[i], scratch_);
  }
  for (std::size_t j = 0; j < order_.size(); ++j) in_out[order_[j]] = scratch_[j];
}

}  // namespace gp::internal
