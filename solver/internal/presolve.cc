#include "solver/internal/presolve.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "solver/internal/dependent_rows.h"

namespace gp::internal {

Presolve::Presolve(const Program& program, double tolerance) : tolerance_(tolerance) {
  Load(program);
  dropped_.resize(rows());
  fixed_.resize(program.variable_count);
  fixed_values_.resize(program.variable_count);
  FixVariables();
  DropConstantRows();
  DropDependentEqualities();
}

void Presolve::Load(const Program& program) {
  if (program.variable_count < 0) throw std::invalid_argument("variable_count is negative");
  first_equality_ = 1 + static_cast<int>(program.inequalities.size());
  const auto refuse = [&](const std::string& fault) {
    const int row = rows();
    const std::string place = row == 0 ? "the objective"
                              : row < first_equality_
                                  ? "inequality " + std::to_string(row - 1)
                                  : "equality " + std::to_string(row - first_equality_);
    throw std::invalid_argument(place + " has " + fault);
  };
  Vector merged(program.variable_count);  // A term may name a variable twice.
  const auto add_row = [&](std::span<const Term> row) {
    for (const Term& term : row) {
      if (!std::isfinite(term.log_coefficient)) refuse("a log_coefficient that is not finite");
      for (const auto& [variable, exponent] : term.powers) {
        if (variable < 0 || variable >= program.variable_count) {
          refuse("variable " + std::to_string(variable) + ", but variable_count is " +
                 std::to_string(program.variable_count));
        }
        if (!std::isfinite(exponent)) refuse("an exponent that is not finite");
        merged[variable] += exponent;
      }
      for (const Power& power : term.powers) {
        const double exponent = std::exchange(merged[power.variable], 0);
        if (exponent != 0) terms_.Add(power.variable, exponent);
      }
      terms_.EndRow();
      offsets_.push_back(term.log_coefficient);
    }
    row_start_.push_back(terms_.rows());
  };
  const std::vector<Term> one(1);
  add_row(program.objective.empty() ? one : program.objective);
  for (const auto& row : program.inequalities) add_row(row);
  for (const Term& term : program.equalities) add_row({&term, 1});
}

double Presolve::LogSum(int row, const Vector& y) const {
  double largest = -INFINITY, sum = 0;
  for (int k = row_start_[row]; k < row_start_[row + 1]; ++k) {
    const double value = terms_.RowDot(k, y) + offsets_[k];
    sum = value > largest ? sum * std::exp(largest - value) + 1 : sum + std::exp(value - largest);
    largest = std::max(largest, value);
  }
  return largest + std::log(sum);
}

// Fixing one variable can turn other rows into bounds, so those wait in a queue.
void Presolve::FixVariables() {
  const int variables = static_cast<int>(fixed_.size());
  std::vector<int> monomial_row(terms_.rows(), -1), free_count(rows()), queue;
  for (int row = 1; row < rows(); ++row) {
    if (Size(row) != 1) continue;
    monomial_row[row_start_[row]] = row;
    free_count[row] = terms_.Length(row_start_[row]);
    if (free_count[row] == 1) queue.push_back(row);
  }
  const SparseRows uses = terms_.Transposed(variables);
  std::vector<Bound> lower(variables, {.value = -INFINITY}), upper(variables, {.value = INFINITY});
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const int row = queue[next], k = row_start_[row];
    if (free_count[row] != 1) continue;
    int p = terms_.start[k];
    while (fixed_[terms_.column[p]]) ++p;
    const int j = terms_.column[p];
    const double exponent = terms_.value[p];
    const Bound bound{row, exponent, -(offsets_[k] + terms_.RowDot(k, fixed_values_)) / exponent};
    if (row >= first_equality_) {
      lower[j] = upper[j] = bound;
    } else {
      Bound& held = exponent > 0 ? upper[j] : lower[j];
      const bool tighter = exponent > 0 ? bound.value < held.value : bound.value > held.value;
      if (const int loser = tighter ? held.row : row; loser >= 0) dropped_[loser] = true;
      if (tighter) held = bound;
    }
    if (!(upper[j].value - lower[j].value <= 1e-13)) continue;
    // Bounds that cross leave a violated constant row behind.
    fixed_[j] = true;
    fixed_values_[j] = std::midpoint(lower[j].value, upper[j].value);
    fixings_.push_back({j, lower[j], upper[j]});
    for (int q = uses.start[j]; q < uses.start[j + 1]; ++q) {
      const int other = monomial_row[uses.column[q]];
      if (other >= 0 && --free_count[other] == 1) queue.push_back(other);
    }
  }
}

void Presolve::DropConstantRows() {
  for (int row = 1; row < rows(); ++row) {
    const auto begin = terms_.column.begin() + terms_.start[row_start_[row]];
    const auto end = terms_.column.begin() + terms_.start[row_start_[row + 1]];
    if (!std::all_of(begin, end, [&](int j) { return fixed_[j]; })) continue;
    dropped_[row] = true;
    const double value = LogSum(row, fixed_values_);
    violation_ = std::max(violation_, row < first_equality_ ? value : std::abs(value));
  }
}

void Presolve::DropDependentEqualities() {
  SparseRows equalities;
  Vector offsets;
  std::vector<int> places;
  for (int row = first_equality_; row < rows(); ++row) {
    if (dropped_[row]) continue;
    const int k = row_start_[row];
    for (int p = terms_.start[k]; p < terms_.start[k + 1]; ++p) {
      if (!fixed_[terms_.column[p]]) equalities.Add(terms_.column[p], terms_.value[p]);
    }
    equalities.EndRow();
    offsets.push_back(offsets_[k] + terms_.RowDot(k, fixed_values_));
    places.push_back(row);
  }
  for (const auto& [row, mismatch] :
       FindDependentRows(equalities, offsets, static_cast<int>(fixed_.size()))) {
    dropped_[places[row]] = true;
    violation_ = std::max(violation_, std::abs(mismatch));
  }
}

StandardForm Presolve::Reduce() {
  StandardForm form;
  columns_.assign(fixed_.size(), -1);
  const auto column = [&](int variable) {
    if (columns_[variable] < 0) {
      columns_[variable] = form.variables();
      form.cost.push_back(0);
    }
    return columns_[variable];
  };
  // A sum as the objective becomes the constraint f_0 <= t, with log t as column 0.
  if (Size(0) > 1) {
    form.cost = {1};
  } else {
    for (int p = 0; p < terms_.start[1]; ++p) {
      if (fixed_[terms_.column[p]]) continue;
      const int j = column(terms_.column[p]);
      form.cost[j] = terms_.value[p];
    }
  }
  for (int row = Size(0) > 1 ? 0 : 1; row < rows(); ++row) {
    if (dropped_[row]) continue;
    for (int k = row_start_[row]; k < row_start_[row + 1]; ++k) {
      double largest = 0;
      for (int p = terms_.start[k]; p < terms_.start[k + 1]; ++p) {
        if (!fixed_[terms_.column[p]]) largest = std::max(largest, std::abs(terms_.value[p]));
      }
      const double scale = Size(row) == 1 ? 1 / largest : 1;
      for (int p = terms_.start[k]; p < terms_.start[k + 1]; ++p) {
        const int j = terms_.column[p];
        if (!fixed_[j]) form.exponents.Add(column(j), scale * terms_.value[p]);
      }
      if (row == 0) form.exponents.Add(0, -1);
      form.exponents.EndRow();
      form.offsets.push_back(scale * (offsets_[k] + terms_.RowDot(k, fixed_values_)));
      form.scale.push_back(scale);
      kept_terms_.push_back(k);
    }
    if (row < first_equality_) form.block_start.push_back(form.terms());
  }
  scales_ = form.scale;
  return form;
}

void Presolve::Restore(const Point& point, Summary& summary) const {
  summary.log_x = fixed_values_;
  for (std::size_t j = 0; j < columns_.size(); ++j) {
    if (columns_[j] >= 0) summary.log_x[j] = point.y[columns_[j]];
  }
  summary.log_cost = LogSum(0, summary.log_x);
  summary.primal_residual = std::max(summary.primal_residual, violation_);

  Vector nu(terms_.rows());
  if (Size(0) == 1) nu[0] = 1;
  for (std::size_t k = 0; k < kept_terms_.size(); ++k) {
    nu[kept_terms_[k]] = point.nu[k] * scales_[k];
  }
  // The row that fixed a variable takes up what is left of that variable's gradient. It holds no
  // variable fixed later, so the reverse order settles each once.
  Vector gradient(fixed_.size());
  terms_.AddRows(1, nu, gradient);
  for (auto fixing = fixings_.rbegin(); fixing != fixings_.rend(); ++fixing) {
    const double slope = gradient[fixing->variable];
    const Bound& bound = slope > 0 ? fixing->lower : fixing->upper;
    const int k = row_start_[bound.row];
    nu[k] = -slope / bound.exponent;
    terms_.AddRow(k, nu[k], gradient);
  }
  summary.duals.clear();
  for (int row = 1; row < first_equality_; ++row) {
    summary.duals.push_back(
        std::accumulate(nu.begin() + row_start_[row], nu.begin() + row_start_[row + 1], 0.0));
  }
  summary.equality_duals.assign(nu.begin() + row_start_[first_equality_], nu.end());
}

}  // namespace gp::internal
