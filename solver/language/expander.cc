#include "solver/language/expander.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "solver/internal/functions.h"
#include "solver/internal/text.h"

namespace gp::language {
namespace {

// A range makes a long sum from a few words, and one helper variable is much cheaper to solve with
// than the sum's square. Without ranges all that fits is multiplied out, since the terms' order in
// the answer is a promise.
constexpr double kMostWorkWithRanges = 1e4;
constexpr int kMostWholePower = 64;
constexpr std::size_t kMostSumNameBytes = 200;

double Size(const Signomial& expression) {
  std::size_t size = 0;
  for (const Monomial& term : expression.terms()) size += 1 + term.factors.size();
  return static_cast<double>(size);
}

// The size of the parts' product, once it is multiplied out.
double ProductSize(const std::vector<Signomial>& parts) {
  double terms = 1, mean_size = 0;
  for (const Signomial& part : parts) {
    const double count = std::max<double>(part.terms().size(), 1);
    terms *= count;
    mean_size += Size(part) / count;
  }
  return terms * mean_size;
}

std::optional<double> AsNumber(const Signomial& expression) {
  double number = 0;
  for (const Monomial& term : expression.terms()) {
    if (!term.factors.empty()) return std::nullopt;
    number += term.coefficient;
  }
  return number;
}

bool AnyFactor(const Signomial& expression, const auto& test) {
  return std::ranges::any_of(expression.terms(), [&](const Monomial& term) {
    return std::ranges::any_of(term.factors, test, &Factor::name);
  });
}

}  // namespace

Expander::Expander(Scope& scope, bool has_ranges, Model& model)
    : scope_(scope),
      model_(model),
      has_ranges_(has_ranges),
      most_work_(has_ranges ? kMostWorkWithRanges : INFINITY) {}

bool Expander::HasFormula(const Signomial& expression) const {
  return !formulas_.empty() && AnyFactor(expression, [&](const std::string& name) {
    const auto made = made_symbols_.find(name);
    return made != made_symbols_.end() && made->second != Made::kNamedSum;
  });
}

bool Expander::HasVariable(const Signomial& expression) const {
  return AnyFactor(expression, [&](const std::string& name) {
    const auto made = made_symbols_.find(name);
    if (made == made_symbols_.end()) return !scope_.IsConstant(name);
    return made->second == Made::kVariableFormula;
  });
}

Signomial Expander::Expand(const Node& node) {
  scope_.Visit(node);
  try {
    return Evaluate(node);
  } catch (const InputError&) {
    throw;
  } catch (const std::invalid_argument& error) {
    scope_.Fail(node, error.what());
  }
}

Signomial Expander::ExpandConstant(const std::string& name) {
  Signomial result;
  defining_ = name;
  scope_.WithDefinition(name, [&](const Node& value) { result = Expand(value); });
  defining_.clear();
  return result;
}

double Expander::Number(const Node& node) {
  const auto number = AsNumber(Argument(node));
  return number ? *number : scope_.Number(node);
}

Signomial Expander::Argument(const Node& node) {
  ++argument_depth_;
  Signomial result = Expand(node);
  --argument_depth_;
  return result;
}

Signomial Expander::Evaluate(const Node& node) {
  const std::vector<Node>& operands = node.children;
  switch (node.kind) {
    case NodeKind::kNumber:
      return node.token->number;
    case NodeKind::kName:
      return Symbol(node);
    case NodeKind::kSum: {
      Signomial sum = Expand(operands[0]);
      for (const Node& term : std::span(operands).subspan(1)) sum += Expand(term);
      // Each level of brackets moves the terms again, and a range can make a million of them.
      if (has_ranges_) scope_.Spend(static_cast<double>(sum.terms().size()), node);
      return sum;
    }
    case NodeKind::kProduct: {
      std::vector<Signomial> parts;
      parts.reserve(operands.size());
      for (const Node& factor : operands) parts.push_back(Expand(factor));
      return Multiply(std::move(parts), node);
    }
    case NodeKind::kNegative: {
      const Signomial operand = Expand(operands[0]);
      scope_.Spend(Size(operand), node);
      return -operand;
    }
    case NodeKind::kReciprocal:
      return Raise(Expand(operands[0]), -1, node);
    case NodeKind::kPower:
      return Power(Expand(operands[0]), operands[1], node);
    default:
      return Call(node);
  }
}

Signomial Expander::Symbol(const Node& node) {
  if (const auto index = scope_.IndexValue(node)) return *index;
  if (IsWord(*node.token, {"inf", "infinity", "nan"}) && node.children.empty()) {
    scope_.Fail(node, "numbers must be finite");
  }
  std::string name = scope_.NameOf(node);
  if (name == defining_) scope_.Fail(node, internal::Quoted(name) + " is defined by itself");
  if (!scope_.IsConstant(name)) {
    scope_.CheckOutsideTables(node, name);
    if (!defining_.empty()) {
      const std::string hint = IsWord(*node.token, {"pi", "π"}) ? "; write pi()" : "";
      scope_.Fail(node, internal::Quoted(name) + " is not a constant" + hint);
    }
  }
  return Variable(std::move(name));
}

Signomial Expander::Call(const Node& call) {
  const std::string function = FunctionOf(call);
  if (function == "pow" && call.children.size() == 2) {
    if (std::ranges::count(call.children, NodeKind::kRepeat, &Node::kind) > 0) {
      scope_.Fail(call, "'pow' takes no range");
    }
    return Power(Expand(call.children[0]), call.children[1], call);
  }
  const bool is_operator = function == "sum" || function == "prod" || function == "sqrt";
  std::vector<Signomial> arguments;
  scope_.ForEachArgument(call, [&](const Node& argument) {
    arguments.push_back(is_operator ? Expand(argument) : Argument(argument));
  });
  if (function == "sum") {
    Signomial sum;
    for (Signomial& argument : arguments) sum += std::move(argument);
    scope_.Spend(static_cast<double>(sum.terms().size()), call);
    return sum;
  }
  if (function == "prod") return Multiply(std::move(arguments), call);
  if (function == "sqrt") {
    if (arguments.size() != 1) scope_.Fail(call, "'sqrt' takes one argument");
    return Raise(arguments[0], 0.5, call);
  }

  const std::string fault = internal::CallFault(function, arguments.size());
  if (!fault.empty()) scope_.Fail(call, fault);
  std::vector<double> numbers;
  for (const Signomial& argument : arguments) {
    if (const auto number = AsNumber(argument)) numbers.push_back(*number);
  }
  if (numbers.size() == arguments.size()) return scope_.Apply(call, function, numbers);
  if (!internal::TakesVariables(function) && HasVariable(arguments[0])) {
    scope_.Fail(call, internal::Quoted(function) +
                          " takes only constants: of a variable, it is neither geometric nor "
                          "signomial");
  }
  return FormulaSymbol(function, std::move(arguments), call.text, call);
}

Signomial Expander::Multiply(std::vector<Signomial> parts, const Node& at) {
  const auto is_sum = [](const Signomial& part) { return part.terms().size() > 1; };
  if (std::ranges::count_if(parts, is_sum) > 1 &&
      ProductSize(parts) > std::min(most_work_, scope_.budget())) {
    for (Signomial& part : parts) {
      if (is_sum(part)) part = Bracket(part, at);
    }
  }
  scope_.Spend(ProductSize(parts), at);
  return Product(parts);
}

Signomial Expander::Power(const Signomial& base, const Node& exponent, const Node& at) {
  const Signomial value = Argument(exponent);
  if (const auto number = AsNumber(value)) return Raise(base, *number, at);
  if (HasVariable(value)) {
    scope_.Fail(exponent,
                "an exponent must be a number or a constant: with a variable, it is neither "
                "geometric nor signomial");
  }
  return FormulaSymbol("pow", {base, value}, at.text, at);
}

Signomial Expander::Raise(const Signomial& written, double exponent, const Node& at) {
  scope_.Spend(Size(written), at);
  if (exponent == 0 && HasVariable(written)) return 1;
  const bool whole = exponent == std::round(exponent);
  if (written.terms().size() <= 1 && (whole || !HasFormula(written))) return Pow(written, exponent);
  // A formula may be negative, so that sqrt(f^2) is not f. It takes a root as a sum does.
  const Signomial base = Simplify(written);
  const bool has_formula = HasFormula(base);
  if (base.terms().size() <= 1 && (whole || !has_formula)) return Pow(base, exponent);
  if (whole && exponent >= 1 && exponent <= kMostWholePower) {
    if (auto power = WholePower(base, static_cast<int>(exponent), at)) return std::move(*power);
  }
  // A sum of constants is a linked constant named by its formula, and has a sensitivity of its own.
  if (argument_depth_ == 0 && !has_formula && !HasVariable(base)) {
    const std::string name = "(" + ToString(base) + ")";
    if (name.size() <= kMostSumNameBytes) {
      made_symbols_.emplace(name, Made::kNamedSum);
      return Pow(model_.SetConstant(name, base), exponent);
    }
  }
  return Pow(Bracket(base, at), exponent);
}

std::optional<Signomial> Expander::WholePower(const Signomial& base, int exponent, const Node& at) {
  Signomial power = base;
  double work = 0;
  for (int done = 1; done < exponent; ++done) {
    const double step = Size(power) * Size(base);
    if (work + step > std::min(most_work_, scope_.budget())) {
      // The first such attempt is free. Later ones stop sooner, and are paid for.
      if (std::isfinite(most_work_)) scope_.Spend(work, at);
      most_work_ = kMostWorkWithRanges;
      return std::nullopt;
    }
    work += step;
    power = Simplify(power * base);
  }
  scope_.Spend(work, at);
  return power;
}

// A symbol that stands for the sum.
Signomial Expander::Bracket(const Signomial& sum, const Node& at) {
  const bool has_one_base = at.kind != NodeKind::kProduct && !at.children.empty();
  return FormulaSymbol("pow", {sum, 1}, has_one_base ? at.children[0].text : at.text, at);
}

Signomial Expander::FormulaSymbol(const std::string& function, std::vector<Signomial> arguments,
                                  std::string_view text, const Node& at) {
  std::string key = function;
  Made made = Made::kConstantFormula;
  for (const Signomial& argument : arguments) {
    scope_.Spend(Size(argument), at);
    key += ";" + ToString(argument);
    if (HasVariable(argument)) made = Made::kVariableFormula;
  }
  const auto [place, is_new] = formulas_.try_emplace(std::move(key));
  if (is_new) {
    // A message shows less than this.
    place->second = model_.Apply(function, std::move(arguments), std::string(text.substr(0, 80)));
    made_symbols_.emplace(model_.formulas.back().symbol, made);
  }
  return place->second;
}

}  // namespace gp::language
