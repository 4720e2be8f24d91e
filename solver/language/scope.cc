#include "solver/language/scope.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/functions.h"
#include "solver/internal/text.h"

namespace gp::language {
namespace {

using internal::Quoted;

// Multiplying out may make this many terms and factors, beyond two for each byte of the source.
constexpr double kMaxExpansion = 1e6;
// Ranges let a short file ask for as much work as the longest file without them.
constexpr double kRangeAllowance = 1e7;
constexpr double kMaxIndexValues = 1e6;
constexpr double kMaxIndex = 1e9;
// Of operations and of constants within constants together. The parser allows 200 of the first.
constexpr int kMaxEvaluationDepth = 1000;

}  // namespace

std::string FunctionOf(const Node& call) {
  std::string name = internal::LowerCase(call.token->text);
  if (name == "π") return "pi";
  if (name == "product") return "prod";
  if (name == "arcsin" || name == "arccos" || name == "arctan") name.erase(1, 2);
  return name;
}

std::string IndexText(double index) { return std::to_string(std::llround(index)); }

Scope::Scope(std::string_view source, bool has_ranges, const std::vector<NamedValue>& settings)
    : source_(source), budget_(kMaxExpansion + 2.0 * static_cast<double>(source.size())) {
  if (has_ranges) budget_ += kRangeAllowance;
  for (const auto& [name, value] : settings) settings_[name] = value;
}

void Scope::Fail(const Node& at, const std::string& message) const {
  std::string where;
  for (const auto& [name, value] : indices_) {
    where += (where.empty() ? " (at " : ", ") + std::string(name) + " = " + IndexText(value);
  }
  if (!where.empty()) where += ")";
  internal::FailAt(source_, at.token->text.data() - source_.data(), message + where);
}

void Scope::Spend(double work, const Node& at) {
  budget_ -= work;
  if (!(budget_ >= 0)) Fail(at, "this multiplies out to too many terms");
  internal::Checkpoint(1 + static_cast<std::size_t>(work));
}

// A number or a name makes a term, and a factor too.
void Scope::Visit(const Node& node) {
  internal::Checkpoint();
  if (!indices_.empty()) Spend(2, node);
}

bool Scope::DefineConstant(const std::string& name, const Node& value) {
  Spend(static_cast<double>(indices_.size()), value);
  return constants_.try_emplace(name, Constant{{&value, indices_}}).second;
}

void Scope::WithDefinition(const std::string& name,
                           const std::function<void(const Node&)>& action) {
  const Definition& definition = constants_.at(name).definition;
  std::vector<Index> outer = std::exchange(indices_, definition.indices);
  action(*definition.value);
  indices_ = std::move(outer);
}

void Scope::CheckOutsideTables(const Node& node, const std::string& name) const {
  const std::string_view stem = std::string_view(name).substr(0, name.find('['));
  const bool has_suffix = stem.size() < name.size() && !name.ends_with(']');
  if (has_suffix || !tables_.contains(stem)) return;
  if (stem == name) Fail(node, Quoted(name) + " is a table, so it needs an index");
  Fail(node, "the table " + Quoted(stem) + " has no entry " + Quoted(name));
}

void Scope::Repeat(std::span<const Node> clauses, const Action& action) {
  if (clauses.empty()) return action();
  const Node& clause = clauses[0];
  if (clause.kind == NodeKind::kCondition) {
    if (Holds(clause)) Repeat(clauses.subspan(1), action);
    return;
  }
  const std::string_view name = clause.token->text;
  if (std::ranges::count(indices_, name, &Index::name) > 0) {
    Fail(clause, Quoted(name) + " is the index of an outer range already");
  }
  const double first = Whole(clause.children[0]);
  const double count = std::max(Whole(clause.children[1]) - first + 1, 0.0);
  index_values_ += count;
  if (index_values_ > kMaxIndexValues) Fail(clause, "the ranges have over a million values in all");
  for (int step = 0; step < count; ++step) {
    indices_.push_back({name, first + step});
    Repeat(clauses.subspan(1), action);
    indices_.pop_back();
  }
}

void Scope::ForEachArgument(const Node& call, const std::function<void(const Node&)>& action) {
  const std::string function = FunctionOf(call);
  const bool gathers =
      function == "sum" || function == "prod" || function == "max" || function == "min";
  // sum(x) would otherwise be a new variable x, where all of x[1], x[2], ... were meant.
  if (gathers && call.children.size() == 1 && call.children[0].kind == NodeKind::kName) {
    Fail(call, Quoted(function) + " needs several arguments or a range, as in " + function +
                   "(x[i] for i in 1..n)");
  }
  for (const Node& argument : call.children) {
    if (argument.kind == NodeKind::kRepeat) {
      Repeat(std::span(argument.children).subspan(1), [&] { action(argument.children[0]); });
    } else {
      action(argument);
    }
  }
}

std::optional<double> Scope::IndexValue(const Node& name) const {
  const auto index = std::ranges::find(indices_, name.text, &Index::name);
  if (index == indices_.end()) return std::nullopt;
  return index->value;
}

std::string Scope::NameOf(const Node& name) {
  std::string text(name.token->text);
  for (const Node& part : name.children) {
    text += part.token->text;
    for (const Node& index : part.children) text += IndexText(Whole(index)) + ',';
    if (part.kind == NodeKind::kIndices) text.back() = ']';
    if (text.size() > kMaxNameBytes) Fail(name, "this name is over 100 bytes long");
  }
  return text;
}

double Scope::Whole(const Node& node) {
  const double value = internal::WithoutRoundingError(Number(node));
  if (std::abs(value) > kMaxIndex) Fail(node, "an index must be from -1e9 to 1e9");
  if (value != std::round(value)) {
    Fail(node, "an index must be a whole number, but this is " + internal::ExactNumber(value));
  }
  return value;
}

bool Scope::Holds(const Node& condition) {
  const double lhs = internal::WithoutRoundingError(Number(condition.children[0]));
  const double rhs = internal::WithoutRoundingError(Number(condition.children[1]));
  switch (condition.token->kind) {
    case TokenKind::kLess:
      return lhs < rhs;
    case TokenKind::kAtMost:
      return lhs <= rhs;
    case TokenKind::kAtLeast:
      return lhs >= rhs;
    case TokenKind::kGreater:
      return lhs > rhs;
    case TokenKind::kUnequal:
      return lhs != rhs;
    default:
      return lhs == rhs;
  }
}

std::set<std::string> Scope::UsedConstants() const {
  std::set<std::string> used;
  for (const auto& [name, constant] : constants_) {
    if (constant.progress == Progress::kKnown) used.insert(name);
  }
  return used;
}

double Scope::Number(const Node& node) {
  Visit(node);
  ++depth_;
  if (depth_ > kMaxEvaluationDepth) Fail(node, "this value rests on too long a chain of constants");
  const double value = Compute(node);
  --depth_;
  if (!std::isfinite(value)) Fail(node, "this number is out of range");
  return value;
}

double Scope::Compute(const Node& node) {
  const std::vector<Node>& operands = node.children;
  double result = 0;
  switch (node.kind) {
    case NodeKind::kNumber:
      return node.token->number;
    case NodeKind::kName:
      return ConstantValue(node);
    case NodeKind::kSum:
      for (const Node& term : operands) result += Number(term);
      return result;
    case NodeKind::kProduct:
      result = 1;
      for (const Node& factor : operands) result *= Number(factor);
      return result;
    case NodeKind::kNegative:
      return -Number(operands[0]);
    case NodeKind::kReciprocal:
      result = Number(operands[0]);
      if (result == 0) Fail(node, "division by zero");
      return 1 / result;
    case NodeKind::kPower:
      return Apply(node, "pow", {Number(operands[0]), Number(operands[1])});
    default:
      return ComputeCall(node);
  }
}

double Scope::ComputeCall(const Node& call) {
  std::vector<double> arguments;
  ForEachArgument(call, [&](const Node& argument) { arguments.push_back(Number(argument)); });
  const std::string function = FunctionOf(call);
  if (function == "sum") return std::reduce(arguments.begin(), arguments.end());
  if (function == "prod") {
    return std::reduce(arguments.begin(), arguments.end(), 1.0, std::multiplies());
  }
  if (function != "sqrt") return Apply(call, function, arguments);
  if (arguments.size() != 1) Fail(call, "'sqrt' takes one argument");
  return Apply(call, "pow", {arguments[0], 0.5});
}

double Scope::Apply(const Node& at, std::string_view function,
                    const std::vector<double>& arguments) const {
  const std::string fault = internal::CallFault(function, arguments.size());
  if (!fault.empty()) Fail(at, fault);
  const double value = internal::CallFunction(function, arguments).value;
  if (!std::isfinite(value)) {
    Fail(at, internal::CallText(function, arguments) + " is undefined or out of range");
  }
  return value;
}

double Scope::ConstantValue(const Node& node) {
  if (const auto index = IndexValue(node)) return *index;
  const std::string name = NameOf(node);
  const auto found = constants_.find(name);
  if (found == constants_.end()) {
    CheckOutsideTables(node, name);
    Fail(node, Quoted(name) + " is not a constant or the index of a range");
  }
  Constant& constant = found->second;
  if (constant.progress == Progress::kKnown) return constant.value;
  if (constant.progress == Progress::kEvaluating)
    Fail(node, Quoted(name) + " is defined by itself");
  constant.progress = Progress::kEvaluating;
  if (settings_.contains(name)) {
    constant.value = settings_.at(name);
  } else {
    WithDefinition(name, [&](const Node& value) { constant.value = Number(value); });
  }
  constant.progress = Progress::kKnown;
  return constant.value;
}

}  // namespace gp::language
