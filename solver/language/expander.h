#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "solver/language/scope.h"
#include "solver/model.h"

namespace gp::language {

// Multiplies expressions out into signomials. Constants stay symbols, so that they can be swept and
// told their sensitivities. What is no signomial becomes a formula of the model. Throws InputError.
class Expander {
 public:
  Expander(Scope& scope, bool has_ranges, Model& model);

  Signomial Expand(const Node& node);
  // The value of the constant `name`, which may use other constants alone.
  Signomial ExpandConstant(const std::string& name);
  // The value of an expression of numbers and constants.
  double Number(const Node& node);

 private:
  Signomial Evaluate(const Node& node);
  Signomial Symbol(const Node& node);
  Signomial Call(const Node& call);
  Signomial Argument(const Node& node);
  Signomial Multiply(std::vector<Signomial> parts, const Node& at);
  Signomial Power(const Signomial& base, const Node& exponent, const Node& at);
  Signomial Raise(const Signomial& written, double exponent, const Node& at);
  std::optional<Signomial> WholePower(const Signomial& base, int exponent, const Node& at);
  Signomial Bracket(const Signomial& sum, const Node& at);
  Signomial FormulaSymbol(const std::string& function, std::vector<Signomial> arguments,
                          std::string_view text, const Node& at);

  [[nodiscard]] bool HasFormula(const Signomial& expression) const;
  [[nodiscard]] bool HasVariable(const Signomial& expression) const;

  Scope& scope_;
  Model& model_;
  bool has_ranges_;
  // The most work for multiplying out one product or power. A larger one keeps its brackets.
  double most_work_;
  std::string defining_;  // The constant whose value is being expanded, if any.
  int argument_depth_ = 0;

  enum class Made { kNamedSum, kConstantFormula, kVariableFormula };
  std::unordered_map<std::string, Made> made_symbols_;
  // By function and arguments, so that a formula written twice is one symbol.
  std::unordered_map<std::string, Signomial> formulas_;
};

}  // namespace gp::language
