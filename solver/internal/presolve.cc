#include "solver/internal/presolve.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/dependent_rows.h"
#include "solver/internal/row_sum.h"

namespace gp::internal {
namespace {

// An interval this narrow is a point and its rounding errors.
constexpr double kNoRoom = 1e-13;
constexpr int kMaxForcingPasses = 4;

}  // namespace

Presolve::Presolve(const Program& program, double tolerance) : tolerance_(tolerance) {
  Load(program);
  SubstituteEqualities(program.variable_count);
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
  RowSum merged(program.variable_count);  // A term may name a variable twice.
  const auto add_row = [&](std::span<const Term> row) {
    for (const Term& term : row) {
      Checkpoint();
      if (!std::isfinite(term.log_coefficient)) refuse("a log_coefficient that is not finite");
      for (const auto& [variable, exponent] : term.powers) {
        if (variable < 0 || variable >= program.variable_count) {
          refuse("variable " + std::to_string(variable) + ", but variable_count is " +
                 std::to_string(program.variable_count));
        }
        if (!std::isfinite(exponent)) refuse("an exponent that is not finite");
        merged.Add(variable, exponent);
      }
      merged.DrainInto(terms_);
      offsets_.push_back(term.log_coefficient);
    }
    row_start_.push_back(terms_.rows());
  };
  const std::vector<Term> one(1);
  add_row(program.objective.empty() ? one : program.objective);
  for (const auto& row : program.inequalities) add_row(row);
  for (const Term& term : program.equalities) add_row({&term, 1});
}

void Presolve::SubstituteEqualities(int variables) {
  std::vector<int> equations(row_start_.begin() + first_equality_, row_start_.end() - 1);
  substitution_ = Substitution(terms_, offsets_, std::move(equations), variables);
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

// Fixing one variable can turn other rows into bounds, and those can fix more.
void Presolve::FixVariables() {
  monomial_row_.assign(terms_.rows(), -1);
  free_count_.resize(rows());
  for (int row = 1; row < rows(); ++row) {
    if (Size(row) != 1) continue;
    monomial_row_[row_start_[row]] = row;
    free_count_[row] = terms_.Length(row_start_[row]);
    if (free_count_[row] == 1) new_bounds_.push_back(row);
  }
  lower_.assign(fixed_.size(), {.value = -INFINITY});
  upper_.assign(fixed_.size(), {.value = INFINITY});
  std::size_t next = 0;
  const auto apply_new_bounds = [&] {
    while (next < new_bounds_.size()) ApplyBound(new_bounds_[next++]);
  };
  apply_new_bounds();
  for (int pass = 0; pass < kMaxForcingPasses; ++pass) {
    const std::size_t before = fixings_.size();
    for (int row = 1; row < first_equality_; ++row) {
      if (Size(row) > 1 || free_count_[row] > 1) ApplyIfForcing(row);
      apply_new_bounds();
    }
    if (fixings_.size() == before) break;
  }
}

void Presolve::ApplyBound(int row) {
  if (free_count_[row] != 1) return;
  const int k = row_start_[row];
  int p = terms_.start[k];
  while (fixed_[terms_.column[p]]) ++p;
  const int j = terms_.column[p];
  const double exponent = terms_.value[p];
  const Bound bound{row, exponent, -(offsets_[k] + terms_.RowDot(k, fixed_values_)) / exponent};
  if (row >= first_equality_) {
    lower_[j] = upper_[j] = bound;
  } else {
    Bound& held = exponent > 0 ? upper_[j] : lower_[j];
    const bool tighter = exponent > 0 ? bound.value < held.value : bound.value > held.value;
    if (const int loser = tighter ? held.row : row; loser >= 0) dropped_[loser] = true;
    if (tighter) held = bound;
  }
  if (upper_[j].value - lower_[j].value <= kNoRoom) Fix(j);
}

// A row that is tight with every variable at its most helpful bound leaves the program no
// interior, and an interior-point method no finite duals to converge to.
void Presolve::ApplyIfForcing(int row) {
  const auto helpful = [&](int p) -> const Bound& {
    return (terms_.value[p] > 0 ? lower_ : upper_)[terms_.column[p]];
  };
  double least = 0;
  for (int k = row_start_[row]; k < row_start_[row + 1]; ++k) {
    double value = offsets_[k];
    for (int p = terms_.start[k]; p < terms_.start[k + 1]; ++p) {
      const int j = terms_.column[p];
      if (!fixed_[j] && helpful(p).row < 0) return;
      value += terms_.value[p] * (fixed_[j] ? fixed_values_[j] : helpful(p).value);
    }
    least += std::exp(value);
  }
  if (least < 1 - kNoRoom) return;

  std::map<int, Bound> chosen;
  for (int p = terms_.start[row_start_[row]]; p < terms_.start[row_start_[row + 1]]; ++p) {
    if (fixed_[terms_.column[p]]) continue;
    const Bound& first = chosen.emplace(terms_.column[p], helpful(p)).first->second;
    if (first.row != helpful(p).row) return;  // Two terms pull it opposite ways.
  }
  if (chosen.empty()) return;
  forcings_.push_back({row, fixings_.size(), fixings_.size() + chosen.size()});
  for (const auto& [j, bound] : chosen) {
    lower_[j] = upper_[j] = bound;
    Fix(j);
  }
}

// Bounds that cross leave a violated constant row behind.
void Presolve::Fix(int variable) {
  if (fixings_.empty()) uses_ = terms_.Transposed(static_cast<int>(fixed_.size()));
  fixed_[variable] = true;
  fixed_values_[variable] = std::midpoint(lower_[variable].value, upper_[variable].value);
  fixings_.push_back(variable);
  for (int q = uses_.start[variable]; q < uses_.start[variable + 1]; ++q) {
    const int row = monomial_row_[uses_.column[q]];
    if (row >= 0 && --free_count_[row] == 1) new_bounds_.push_back(row);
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
    Checkpoint(Size(row));
    for (int k = row_start_[row]; k < row_start_[row + 1]; ++k) {
      double largest = 0;
      for (int p = terms_.start[k]; p < terms_.start[k + 1]; ++p) {
        if (!fixed_[terms_.column[p]]) largest = std::max(largest, std::abs(terms_.value[p]));
      }
      const double scale = Size(row) == 1 ? 1 / std::max(largest, 1e-6) : 1;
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

// The least dual that presses each forced variable against its bound. That is the rate at which
// relaxing the row would lower the cost.
void Presolve::RestoreForcingDual(const Forcing& forcing, Vector& nu, Vector& gradient) const {
  const int begin = row_start_[forcing.row], end = row_start_[forcing.row + 1];
  std::map<int, double> pressure;
  for (int k = begin; k < end; ++k) {
    nu[k] = std::exp(terms_.RowDot(k, fixed_values_) + offsets_[k]);
    for (int p = terms_.start[k]; p < terms_.start[k + 1]; ++p) {
      pressure[terms_.column[p]] += nu[k] * terms_.value[p];
    }
  }
  double dual = 0;
  for (std::size_t f = forcing.begin; f < forcing.end; ++f) {
    const int j = fixings_[f];
    if (pressure[j] != 0) dual = std::max(dual, -gradient[j] / pressure[j]);
  }
  for (int k = begin; k < end; ++k) terms_.AddRow(k, nu[k] *= dual, gradient);
}

void Presolve::Restore(const Point& point, Summary& summary) const {
  summary.log_x = fixed_values_;
  for (std::size_t j = 0; j < columns_.size(); ++j) {
    if (columns_[j] >= 0) summary.log_x[j] = point.y[columns_[j]];
  }
  substitution_.Complete(summary.log_x);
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
  auto forcing = forcings_.rbegin();
  for (std::size_t end = fixings_.size(); end > 0; --end) {
    if (forcing != forcings_.rend() && forcing->end == end) {
      RestoreForcingDual(*forcing++, nu, gradient);
    }
    const int j = fixings_[end - 1];
    const Bound& bound = gradient[j] > 0 ? lower_[j] : upper_[j];
    const int k = row_start_[bound.row];
    nu[k] = -gradient[j] / bound.exponent;
    if (bound.row < first_equality_) nu[k] = std::max(nu[k], 0.0);
    terms_.AddRow(k, nu[k], gradient);
  }
  substitution_.CompleteDuals(nu);
  summary.duals.clear();
  for (int row = 1; row < first_equality_; ++row) {
    summary.duals.push_back(
        std::accumulate(nu.begin() + row_start_[row], nu.begin() + row_start_[row + 1], 0.0));
  }
  summary.equality_duals.assign(nu.begin() + row_start_[first_equality_], nu.end());
}

}  // namespace gp::internal
