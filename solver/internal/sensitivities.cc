#include "solver/internal/sensitivities.h"

#include <utility>

#include "solver/internal/products.h"

namespace gp::internal {
namespace {

// An interior point leaves a slack row a dual near the tolerance. A formula such as 1 / (x - y) can
// be far above its helper there, and would magnify that residue.
constexpr double kSlackDual = 1e-7;

class SensitivityPass {
 public:
  SensitivityPass(const IndexedModel& model, const Constants& constants, const Reduction& reduction,
                  const SignomialSummary& summary, const WrittenPoint& point)
      : model_(model),
        constants_(constants),
        reduction_(reduction),
        summary_(summary),
        point_(point),
        sense_{model.model.maximize ? -1.0 : 1.0, 0},
        terms_(model.coefficients.size()),
        constant_slopes_(model.constants.size()),
        column_slopes_(point.values().size()) {}

  void Run(Solution& solution) {
    solution.constraint_sensitivities.reserve(model_.rows());
    solution.term_sensitivities.reserve(model_.rows());
    AddRow(0, sense_ * Multiplier(0));
    solution.objective_term_sensitivities.assign(terms_.begin(),
                                                 terms_.begin() + model_.row_start[1]);
    for (int row = 1; row < model_.rows(); ++row) AddConstraint(row, solution);
    AddCompounds();
    constants_.Explain(std::move(constant_slopes_), solution);
    // The integers are fixed, so the cost is not stationary in them.
    column_slopes_.resize(model_.variables.size());
    for (const int j : model_.integers) column_slopes_[j] = 0;
    solution.free_variable_sensitivity = LargestMagnitude(column_slopes_);
  }

 private:
  // How the minimised cost moves, in units of its size, when a row of the program grows by 1.
  [[nodiscard]] SignedLog Multiplier(int row) const {
    const SignomialRow& merged = reduction_.program.rows[row];
    const double dual = row == 0 ? 1 : summary_.duals[row];
    if (dual == 0 || (!reduction_.atoms.empty() && std::abs(dual) < kSlackDual)) return {};
    const double log_size =
        row == 0 ? merged.At(summary_.log_x).log : LogSum(merged.minus, summary_.log_x);
    if (!std::isfinite(log_size)) return {};
    return SignedLog::Of(dual) * SignedLog{1, -log_size};
  }

  // `weight` is the cost's derivative by the row. Returns the sum of its negative terms'
  // sensitivities.
  double AddRow(int row, const SignedLog& weight) {
    double negative = 0;
    for (int k = model_.row_start[row]; k < model_.row_start[row + 1] && weight.sign != 0; ++k) {
      const SignedLog term = point_.TermAt(k);
      if (term.sign == 0) {
        AddVanishedTerm(k, weight);
        continue;
      }
      terms_[k] = (weight * term).Value();
      model_.constant_powers.AddRow(k, terms_[k], constant_slopes_);
      model_.variable_powers.AddRow(k, terms_[k], column_slopes_);
      if (term.sign < 0) negative += terms_[k];
    }
    return negative;
  }

  void AddVanishedTerm(int k, const SignedLog& row_weight) {
    const SignedLog weight = row_weight * SignedLog::Of(model_.coefficients[k]);
    AddSlopes(weight * ProductOf(model_.variable_powers, k, point_.values()),
              model_.constant_powers, k, constants_.values(), constant_slopes_);
    AddSlopes(weight * ProductOf(model_.constant_powers, k, constants_.values()),
              model_.variable_powers, k, point_.values(), column_slopes_);
  }

  void AddConstraint(int row, Solution& solution) {
    const double larger_side = AddRow(row, sense_ * Multiplier(row));
    solution.constraint_sensitivities.push_back(
        {model_.row_names[row], 0 - sense_.sign * larger_side});
    const auto begin = terms_.begin() + model_.row_start[row];
    const auto middle = begin + std::ssize(model_.model.constraints[row - 1].lhs.terms());
    const auto end = terms_.begin() + model_.row_start[row + 1];
    solution.term_sensitivities.push_back({{begin, middle}, {middle, end}});
  }

  // From the last compound back to the first, so that each has its whole slope before passing it
  // on.
  void AddCompounds() {
    std::vector<std::vector<int>> helper_rows(model_.compounds.size());
    for (int i = 0; i < std::ssize(reduction_.helper_rows); ++i) {
      helper_rows[reduction_.atoms[reduction_.helper_rows[i].atom].compound].push_back(i);
    }
    for (int compound = static_cast<int>(helper_rows.size()) - 1; compound >= 0; --compound) {
      const std::size_t column = model_.variables.size() + compound;
      const SignedLog derivative = DerivativeOf(column_slopes_[column], point_.values()[column]);
      const SignedLog pressure = DomainPressure(helper_rows[compound]);
      if (model_.compounds[compound].formula->function == "pow") {
        AddPower(compound, derivative, pressure);
      } else {
        AddExtreme(compound, derivative + pressure, helper_rows[compound]);
      }
    }
  }

  // The cost's derivative by a sum, through the row that keeps the sum positive.
  [[nodiscard]] SignedLog DomainPressure(const std::vector<int>& helper_rows) const {
    SignedLog pressure;
    for (const int i : helper_rows) {
      if (reduction_.helper_rows[i].role != Reduction::HelperRow::kDomain) continue;
      pressure += -sense_ * Multiplier(model_.rows() + i);
    }
    return pressure;
  }

  // d b^e = e b^(e - 1) db + b^e log(b) de
  void AddPower(int compound, const SignedLog& derivative, const SignedLog& pressure) {
    const int base_row = model_.compounds[compound].first_row;
    const SignedLog base = point_.RowAt(base_row);
    const double exponent = reduction_.exponents[compound];
    SignedLog by_base = derivative * SignedLog::Of(exponent) * Raised(base, exponent - 1);
    if (!std::isfinite(by_base.log)) by_base = {};
    AddRow(base_row, by_base + pressure);
    // A negative base takes only whole powers, so its exponent cannot move.
    if (base.sign > 0) {
      AddRow(base_row + 1, derivative * Raised(base, exponent) * SignedLog::Of(base.log));
    }
  }

  // The multipliers of the helper's rows add up to the derivative, and so split it.
  void AddExtreme(int compound, const SignedLog& derivative, const std::vector<int>& helper_rows) {
    // A maximum is only ever pressed down, and a minimum up.
    const SignedLog sign = model_.compounds[compound].formula->function == "min" ? -sense_ : sense_;
    bool has_helper = false;
    for (const int i : helper_rows) {
      const Reduction::HelperRow& origin = reduction_.helper_rows[i];
      if (reduction_.atoms[origin.atom].kind == Atom::kSum) continue;
      if (origin.role != Reduction::HelperRow::kBound) continue;
      has_helper = true;
      AddArgument(compound, origin.argument, sign * Multiplier(model_.rows() + i));
    }
    if (!has_helper) AddArgument(compound, point_.ChosenArgument(compound), derivative);
  }

  void AddArgument(int compound, int argument, const SignedLog& weight) {
    const auto& [formula, first_row, end_row] = model_.compounds[compound];
    if (formula->function == "abs" && argument == 1) {
      AddRow(first_row, -weight);
    } else {
      AddRow(first_row + argument, weight);
    }
  }

  const IndexedModel& model_;
  const Constants& constants_;
  const Reduction& reduction_;
  const SignomialSummary& summary_;
  const WrittenPoint& point_;
  SignedLog sense_;  // The cost is this times the objective of the program.
  Vector terms_;
  Vector constant_slopes_, column_slopes_;  // As in products.h.
};

}  // namespace

void AddSensitivities(const IndexedModel& model, const Constants& constants,
                      const Reduction& reduction, const SignomialSummary& summary,
                      const WrittenPoint& point, Solution& solution) {
  SensitivityPass(model, constants, reduction, summary, point).Run(solution);
}

}  // namespace gp::internal
