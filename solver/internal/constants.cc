#include "solver/internal/constants.h"

#include <algorithm>
#include <ranges>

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
    if (replacement != replacements.end()) {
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

std::vector<SignedLog> Constants::Coefficients() const {
  std::vector<SignedLog> coefficients(model_.coefficients.size());
  for (int row = 0; row < model_.rows(); ++row) {
    for (int k = model_.row_start[row]; k < model_.row_start[row + 1]; ++k) {
      coefficients[k] =
          Evaluate(model_.coefficients[k], model_.constant_powers, k, model_.row_names[row]);
    }
  }
  return coefficients;
}

void Constants::Explain(const Vector& term_sensitivities, Solution& solution) const {
  Vector total(values_.size());
  model_.constant_powers.AddRows(1, term_sensitivities, total);
  // The chain rule, from the linked constants back to those that they use.
  for (const int c : model_.definition_order | std::views::reverse) {
    if (!linked_[c] || values_[c].sign == 0) continue;
    for (int k = model_.definition_start[c]; k < model_.definition_start[c + 1]; ++k) {
      const double share = values_[c].sign * DefiningTerm(c, k).Over(values_[c].log);
      model_.definition_powers.AddRow(k, share * total[c], total);
    }
  }
  SignedLog coefficient = SignedLog::Of(solution.cost);
  for (std::size_t c = 0; c < values_.size(); ++c) {
    solution.constant_sensitivities.push_back({model_.constants[c], total[c]});
    if (linked_[c] || std::abs(total[c]) < 1e-9) continue;
    const double exponent = coefficient.sign * total[c];
    solution.cost_model.factors.push_back({model_.constants[c], exponent});
    coefficient.log -= exponent * values_[c].log;
  }
  solution.cost_model.coefficient = coefficient.Value();
}

}  // namespace gp::internal
