#include "solver/internal/smooth_program.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gp::internal {
namespace {

// A shifted bound whose logarithm falls by this much is about to reach zero, long before the
// objective reaches its least.
constexpr double kMostShiftedFall = 4;

// Appends a row of zeros, with an entry for each variable of the terms from `begin` to `end`.
void AppendUnion(const SparseRows& terms, int begin, int end, RowSum& scratch, SparseRows& to) {
  for (int p = terms.start[begin]; p < terms.start[end]; ++p) scratch.Add(terms.column[p], 1);
  scratch.Drain([&](int column, double) { to.Add(column, 0); });
  to.EndRow();
}

void AppendRow(const SparseRows& from, int row, SparseRows& to) {
  for (int p = from.start[row]; p < from.start[row + 1]; ++p) to.Add(from.column[p], from.value[p]);
  to.EndRow();
}

// Moves the entries of `dense` that a row has a place for into it.
void Gather(Vector& dense, int row, SparseRows& to) {
  for (int p = to.start[row]; p < to.start[row + 1]; ++p) {
    to.value[p] = std::exchange(dense[to.column[p]], 0);
  }
}

}  // namespace

SmoothProgram::SmoothProgram(const SignomialProgram& source, const Vector& log_x,
                             const Vector& duals)
    : source_(source),
      shifted_(!source.IsGeometric(0) ||
               (source.rows[0].plus.empty() && source.rows[0].minus.empty())) {
  source_start_ = log_x;
  const SignomialRow objective = BoundObjective(source_start_);
  Load(objective, static_cast<int>(source_start_.size()));
  SelectRows();
  NumberColumns();
  FindPatterns();

  const double log_bound = source_start_.back();
  const double unit = CostUnit(log_x, log_bound);
  for (const int row : source_rows_) start_duals_.push_back(unit > 0 ? duals[row] / unit : 0);
  // The objective's row balances the cost by the bound's share of its larger side.
  start_duals_[0] = shifted_ ? std::exp(LogSum(objective.minus, source_start_) - log_bound) : 1;
}

// The cost becomes a new last variable t. A posynomial has plus <= t, and a monomial that is
// maximised 1 <= minus t. Any other objective has plus + shift <= minus + t, with a shift that
// makes t positive.
SignomialRow SmoothProgram::BoundObjective(Vector& point) const {
  SignomialRow row = source_.rows[0];
  const Power bound{source_.variable_count, 1};
  if (!shifted_ && row.plus.empty()) {
    point.push_back(-LogSum(row.minus, point));
    row.plus.emplace_back();
    row.minus[0].powers.push_back(bound);
    return row;
  }
  if (shifted_) {
    const double log_size = row.LogSize(point);
    row.plus.push_back({std::isfinite(log_size) ? log_size + std::log(2) : 0});
  }
  point.push_back(row.At(point).log);
  row.minus.push_back({0, {bound}});
  return row;
}

// The change of the cost, as a share of itself, that a unit of log t stands for. Zero if it has
// none.
double SmoothProgram::CostUnit(const Vector& log_x, double log_bound) const {
  const double unit = shifted_ ? std::exp(log_bound - source_.rows[0].At(log_x).log) : 1;
  return std::isfinite(unit) ? unit : 0;
}

bool SmoothProgram::IsInRange(const Vector& y) const {
  if (shifted_ && Dot(cost_, y) < Dot(cost_, start_) - kMostShiftedFall) return false;
  return LargestMagnitude(y) < kLargestLog;
}

void SmoothProgram::Load(const SignomialRow& objective, int variables) {
  RowSum merged(variables);
  const auto add = [&](const Term& term, double sign) {
    for (const auto& [variable, exponent] : term.powers) merged.Add(variable, sign * exponent);
    return sign * term.log_coefficient;
  };
  const auto add_side = [&](const std::vector<Term>& side) {
    for (const Term& term : side) {
      offsets_.push_back(add(term, 1));
      merged.DrainInto(terms_);
    }
    side_start_.push_back(terms_.rows());
  };
  std::vector<int> equations;
  for (int i = 0; i < std::ssize(source_.rows); ++i) {
    const SignomialRow& row = i == 0 ? objective : source_.rows[i];
    if (row.plus.empty()) {  // It always holds.
      add_side({});
      add_side({});
    } else if (row.plus.size() == 1 && row.minus.size() == 1) {
      // A ratio of monomials is one term, with no minus side.
      if (row.equality) equations.push_back(terms_.rows());
      offsets_.push_back(add(row.plus[0], 1) + add(row.minus[0], -1));
      merged.DrainInto(terms_);
      side_start_.push_back(terms_.rows());
      add_side({});
    } else {
      add_side(row.plus);
      add_side(row.minus);
    }
  }
  substitution_ = Substitution(terms_, offsets_, std::move(equations), variables);
  shares_.assign(terms_.rows(), 1);
}

void SmoothProgram::SelectRows() {
  for (const bool equality : {false, true}) {
    inequalities_ = rows();
    for (int i = 0; i < std::ssize(source_.rows); ++i) {
      const bool constant =
          terms_.start[side_start_[2 * i]] == terms_.start[side_start_[2 * i + 2]];
      if (!constant && source_.rows[i].equality == equality) source_rows_.push_back(i);
    }
  }
}

void SmoothProgram::NumberColumns() {
  std::vector<int> columns(source_start_.size(), -1);
  for (int& j : terms_.column) {
    if (columns[j] < 0) {
      columns[j] = static_cast<int>(source_variables_.size());
      source_variables_.push_back(j);
      start_.push_back(source_start_[j]);
    }
    j = columns[j];
  }
  cost_.resize(start_.size());
  cost_[columns.back()] = 1;
}

void SmoothProgram::FindPatterns() {
  RowSum scratch(variables());
  for (int i = 0; i < rows(); ++i) {
    const int side = 2 * source_rows_[i];
    AppendUnion(terms_, side_start_[side], side_start_[side + 2], scratch, jacobian_);
    for (const int s : {side, side + 1}) {
      const int begin = side_start_[s], end = side_start_[s + 1];
      if (end - begin < 2) continue;
      sums_.push_back({i, s == side ? 1.0 : -1.0, begin, end});
      for (int k = begin; k < end; ++k) AppendRow(terms_, k, squares_);
      AppendUnion(terms_, begin, end, scratch, squares_);
    }
  }
  for (int i = 0; i < rows(); ++i) AppendRow(jacobian_, i, squares_);
  for (int j = 0; j < variables(); ++j) {
    squares_.Add(j, 1);
    squares_.EndRow();
  }
  square_weights_.resize(squares_.rows());
  matrix_.emplace(squares_, variables(), NormalMatrix::Weights::kSigned);
}

void SmoothProgram::Evaluate(const Vector& y, Vector& values) {
  const auto log_side = [&](int side) {
    const int begin = side_start_[side], end = side_start_[side + 1];
    if (begin == end) return 0.0;
    if (end - begin == 1) return terms_.RowDot(begin, y) + offsets_[begin];
    double largest = -INFINITY;
    for (int k = begin; k < end; ++k) {
      shares_[k] = terms_.RowDot(k, y) + offsets_[k];
      largest = std::max(largest, shares_[k]);
    }
    double sum = 0;
    for (int k = begin; k < end; ++k) {
      shares_[k] = std::exp(shares_[k] - largest);
      sum += shares_[k];
    }
    for (int k = begin; k < end; ++k) shares_[k] /= sum;
    return largest + std::log(sum);
  };
  values.resize(rows());
  for (int i = 0; i < rows(); ++i) {
    values[i] = log_side(2 * source_rows_[i]) - log_side(2 * source_rows_[i] + 1);
  }
}

void SmoothProgram::Differentiate() {
  Vector gradient(variables());
  for (int i = 0; i < rows(); ++i) {
    const int side = 2 * source_rows_[i];
    for (int k = side_start_[side]; k < side_start_[side + 2]; ++k) {
      terms_.AddRow(k, k < side_start_[side + 1] ? shares_[k] : -shares_[k], gradient);
    }
    Gather(gradient, i, jacobian_);
  }
  int square = 0;
  for (const Sum& sum : sums_) {
    for (int k = sum.begin; k < sum.end; ++k) terms_.AddRow(k, shares_[k], gradient);
    square += sum.end - sum.begin;
    Gather(gradient, square++, squares_);
  }
  std::ranges::copy(jacobian_.value, squares_.value.begin() + squares_.start[square]);
  // Evaluating a trial point overwrites the shares, so they are kept for Factor.
  differentiated_shares_ = shares_;
}

bool SmoothProgram::Factor(const Vector& duals, const Vector& weights, double damping) {
  auto weight = square_weights_.begin();
  for (const Sum& sum : sums_) {
    const double dual = sum.sign * duals[sum.row];
    for (int k = sum.begin; k < sum.end; ++k) *weight++ = dual * differentiated_shares_[k];
    *weight++ = -dual;
  }
  weight = std::ranges::copy(weights, weight).out;
  std::fill(weight, square_weights_.end(), damping);
  return matrix_->Factor(squares_.value, square_weights_);
}

void SmoothProgram::Restore(const Vector& y, const Vector& duals, Vector& log_x,
                            Vector& source_duals) {
  log_x = source_start_;
  for (int j = 0; j < variables(); ++j) log_x[source_variables_[j]] = y[j];
  substitution_.Complete(log_x);
  const double log_bound = log_x.back();
  log_x.pop_back();

  Vector values;
  Evaluate(y, values);
  Vector term_duals(terms_.rows());
  source_duals.assign(source_.rows.size(), 0);
  for (int i = 0; i < rows(); ++i) {
    const int side = 2 * source_rows_[i];
    source_duals[source_rows_[i]] = duals[i];
    for (int k = side_start_[side]; k < side_start_[side + 2]; ++k) {
      term_duals[k] = duals[i] * (k < side_start_[side + 1] ? shares_[k] : -shares_[k]);
    }
  }
  substitution_.CompleteDuals(term_duals);
  const double unit = CostUnit(log_x, log_bound);
  for (int i = 0; i < std::ssize(source_.rows); ++i) {
    const int first = side_start_[2 * i];
    if (side_start_[2 * i + 2] == first + 1) source_duals[i] = term_duals[first];
    source_duals[i] *= unit;
  }
}

}  // namespace gp::internal
