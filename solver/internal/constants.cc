#include "solver/internal/constants.h"

#include <algorithm>
#include <ranges>

#include "solver/internal/functions.h"
#include "solver/internal/products.h"
#include "solver/internal/text.h"

namespace gp::internal {
namespace {

// A chain of linked constants can square itself past any range.
constexpr double kMaxLog = 1e4;

}  // namespace

Constants::Constants(const IndexedModel& model, const std::vector<NamedValue>& replacements)
    : model_(model), values_(model.constants.size()), linked_(model.constants.size()) {
  for (const int c : model.definition_order) {
    const auto replacement = std::ranges::find(replacements, model.constants[c], &NamedValue::name);
    if (model.definition_formulas[c]) {
      values_[c] = FormulaValue(c);
      linked_[c] = true;
    } else if (replacement != replacements.end() && c < std::ssize(model.model.constants)) {
      values_[c] = SignedLog::Of(replacement->value);
    } else {
      for (int k = model.definition_start[c]; k < model.definition_start[c + 1]; ++k) {
        values_[c] += DefiningTerm(c, k);
        if (model.definition_powers.Length(k) > 0) linked_[c] = true;
      }
    }
    if (values_[c].sign != 0 && !(std::abs(values_[c].log) < kMaxLog)) {
      throw InputError("constant " + Quoted(model.constants[c]) + " is out of range");
    }
  }
}

SignedLog Constants::Evaluate(double coefficient, const SparseRows& powers, int term,
                              const std::string& owner) const {
  SignedLog product = SignedLog::Of(coefficient);
  for (int p = powers.start[term]; p < powers.start[term + 1]; ++p) {
    const SignedLog& base = values_[powers.column[p]];
    const double exponent = powers.value[p];
    const bool undefined =
        base.sign == 0 ? exponent < 0 : base.sign < 0 && exponent != std::round(exponent);
    if (undefined) {
      throw InputError(Quoted(owner) + " raises " + Quoted(model_.constants[powers.column[p]]) +
                       ", which is " + RoundedNumber(base.Value(), 6) + ", to the power " +
                       ExactNumber(exponent));
    }
    if (base.sign <= 0) product.sign *= std::pow(base.sign, exponent);
    product.log += exponent * base.log;
  }
  return product;
}

SignedLog Constants::DefiningTerm(int constant, int term) const {
  return Evaluate(model_.definition_coefficients[term], model_.definition_powers, term,
                  model_.constants[constant]);
}

Vector Constants::Arguments(int constant) const {
  Vector arguments;
  for (int k = model_.definition_start[constant]; k < model_.definition_start[constant + 1]; ++k) {
    arguments.push_back(WithoutRoundingError(DefiningTerm(constant, k).Value()));
  }
  return arguments;
}

SignedLog Constants::FormulaValue(int constant) const {
  const Formula& formula = *model_.definition_formulas[constant];
  const Vector arguments = Arguments(constant);
  const double value = CallFunction(formula.function, arguments).value;
  if (!std::isfinite(value)) {
    throw InputError(Quoted(formula.text) + " is " + CallText(formula.function, arguments) +
                     ", which is undefined or out of range");
  }
  return SignedLog::Of(value);
}

std::vector<SignedLog> Constants::Coefficients() const {
  std::vector<SignedLog> coefficients(model_.coefficients.size());
  for (int row = 0; row < model_.all_rows(); ++row) {
    for (int k = model_.row_start[row]; k < model_.row_start[row + 1]; ++k) {
      coefficients[k] =
          Evaluate(model_.coefficients[k], model_.constant_powers, k, model_.row_names[row]);
    }
  }
  return coefficients;
}

void Constants::Explain(Vector slopes, Solution& solution) const {
  // The chain rule, from the linked constants back to those that they use.
  for (const int c : model_.definition_order | std::views::reverse) {
    if (!linked_[c]) continue;
    const int begin = model_.definition_start[c], end = model_.definition_start[c + 1];
    // The derivative by each defining term, which in a sum is 1.
    Vector partials(end - begin, 1);
    if (const Formula* formula = model_.definition_formulas[c]) {
      partials = CallFunction(formula->function, Arguments(c)).slopes;
    }
    const SignedLog derivative = DerivativeOf(slopes[c], values_[c]);
    for (int k = begin; k < end; ++k) {
      const SignedLog weight = derivative * SignedLog::Of(partials[k - begin]) *
                               SignedLog::Of(model_.definition_coefficients[k]);
      AddSlopes(weight, model_.definition_powers, k, values_, slopes);
    }
  }
  SignedLog coefficient = SignedLog::Of(solution.cost);
  for (std::size_t c = 0; c < model_.model.constants.size(); ++c) {
    const double sensitivity = values_[c].sign == 0 ? 0 : slopes[c];
    solution.constant_sensitivities.push_back({model_.constants[c], sensitivity});
    if (linked_[c] || std::abs(sensitivity) < 1e-9) continue;
    const double exponent = coefficient.sign * sensitivity;
    solution.cost_model.factors.push_back({model_.constants[c], exponent});
    coefficient.log -= exponent * values_[c].log;
  }
  solution.cost_model.coefficient = coefficient.Value();
}

}  // namespace gp::internal
