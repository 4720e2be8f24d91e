#include "solver/internal/written_point.h"

#include "solver/internal/products.h"

namespace gp::internal {

WrittenPoint::WrittenPoint(const IndexedModel& model, const std::vector<SignedLog>& coefficients,
                           const Reduction& reduction, const Vector& log_x)
    : model_(model), coefficients_(coefficients) {
  values_.reserve(model.variables.size() + model.compounds.size());
  for (std::size_t j = 0; j < model.variables.size(); ++j) values_.push_back({1, log_x[j]});
  std::vector<bool> held_positive(model.compounds.size());
  for (const Reduction::HelperRow& row : reduction.helper_rows) {
    const Atom& atom = reduction.atoms[row.atom];
    if (atom.domain != Atom::kAlwaysPositive) held_positive[atom.compound] = true;
  }
  for (int i = 0; i < std::ssize(model.compounds); ++i) {
    SignedLog base = Argument(i, ChosenArgument(i));
    // The tolerance can leave it just below zero, where a divisor would change its sign.
    if (held_positive[i] && base.sign < 0) base = {};
    values_.push_back(Raised(base, reduction.exponents[i]));
  }
}

SignedLog WrittenPoint::TermAt(int k) const {
  return coefficients_[k] * ProductOf(model_.variable_powers, k, values_);
}

SignedLog WrittenPoint::RowAt(int row) const {
  SignedLog sum;
  for (int k = model_.row_start[row]; k < model_.row_start[row + 1]; ++k) sum += TermAt(k);
  return sum;
}

double WrittenPoint::Ratio(int row) const {
  SignedLog plus, minus;
  for (int k = model_.row_start[row]; k < model_.row_start[row + 1]; ++k) {
    const SignedLog term = TermAt(k);
    (term.sign > 0 ? plus : minus) += term;
  }
  return plus.Over(minus.log);
}

SignedLog WrittenPoint::Argument(int compound, int argument) const {
  const auto& [formula, first_row, end_row] = model_.compounds[compound];
  if (formula->function == "abs" && argument == 1) return -RowAt(first_row);
  return RowAt(first_row + argument);
}

int WrittenPoint::ChosenArgument(int compound) const {
  const auto& [formula, first_row, end_row] = model_.compounds[compound];
  if (formula->function == "pow") return 0;
  if (formula->function == "abs") return RowAt(first_row).sign < 0 ? 1 : 0;
  const double better = formula->function == "max" ? 1 : -1;
  int chosen = first_row;
  SignedLog best = RowAt(first_row);
  for (int row = first_row + 1; row < end_row; ++row) {
    const SignedLog value = RowAt(row);
    if ((value + -best).sign != better) continue;
    chosen = row;
    best = value;
  }
  return chosen - first_row;
}

}  // namespace gp::internal
