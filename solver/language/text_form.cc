// Reads the text form: splits it into tokens, parses those to a tree, and runs the tree's
// statements to fill a Model.
#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_set>
#include <utility>

#include "solver/internal/forms.h"
#include "solver/internal/text.h"
#include "solver/language/expander.h"

namespace gp::language {
namespace {

using internal::Quoted;

// A newer format may hold characters that this one cannot even split into tokens.
void CheckFormatFirst(std::string_view source) {
  for (std::size_t at = 0; at < source.size();) {
    const std::size_t end = std::min(source.find_first_of("\r\n", at), source.size());
    std::string_view line = source.substr(at, end - at);
    line = internal::Trimmed(line.substr(0, line.find('#')));
    if (line.starts_with("format ")) {
      const double version = internal::ParseNumber(line.substr(7)).value_or(1);
      if (version != 1) internal::FailAt(source, at, internal::FormatFault(version));
    }
    if (!line.empty()) return;
    at = end + 1;
  }
}

// Whether a statement defines every entry of a table: by a list, or as w[i,j] with bare indices.
// One such as T[0,j] fixes some entries, and leaves the others as variables.
bool DefinesWholeTable(const Statement& statement) {
  const Node& name = *statement.name;
  if (name.children.empty()) return statement.expressions[0].kind == NodeKind::kList;
  const auto is_running_index = [&](const Node& index) {
    return std::ranges::any_of(statement.clauses,
                               [&](const Node& range) { return range.token->text == index.text; });
  };
  const bool filtered =
      std::ranges::count(statement.clauses, NodeKind::kCondition, &Node::kind) > 0;
  return !filtered && name.children.size() == 1 &&
         std::ranges::all_of(name.children[0].children, is_running_index);
}

class ModelBuilder {
 public:
  ModelBuilder(std::string_view source, const Syntax& syntax,
               const std::vector<NamedValue>& settings)
      : statements_(syntax.statements),
        scope_(source, syntax.has_ranges, settings),
        expander_(scope_, syntax.has_ranges, model_) {}

  Model Build() {
    AddConstants();
    for (const Statement& statement : statements_) {
      if (statement.kind == StatementKind::kMinimize) {
        model_.Minimize(expander_.Expand(statement.expressions[0]));
      } else if (statement.kind == StatementKind::kMaximize) {
        model_.Maximize(expander_.Expand(statement.expressions[0]));
      }
    }
    Run(StatementKind::kConstraint, &ModelBuilder::AddChain);
    Run(StatementKind::kInteger, &ModelBuilder::AddIntegers);
    model_.size_constants = scope_.UsedConstants();
    Run(StatementKind::kStart, &ModelBuilder::AddStarts);
    return std::move(model_);
  }

 private:
  using EntryAction = std::function<void(const std::string& name, const Node& value)>;

  void Run(StatementKind kind, void (ModelBuilder::*add)(const Statement&)) {
    for (const Statement& statement : statements_) {
      if (statement.kind != kind) continue;
      scope_.Repeat(statement.clauses, [&] { (this->*add)(statement); });
    }
  }

  // A list's entries are numbered from 1, and those of a list of lists are name[row,column].
  void ForEachEntry(const std::string& name, const Node& value, const EntryAction& action,
                    const std::string& place = "") {
    scope_.Visit(value);
    if (value.kind != NodeKind::kList) {
      const std::string entry = place.empty() ? name : name + place + "]";
      if (entry.size() > kMaxNameBytes) scope_.Fail(value, "this name is over 100 bytes long");
      return action(entry, value);
    }
    const std::string prefix = place.empty() ? "[" : place + ",";
    for (std::size_t i = 0; i < value.children.size(); ++i) {
      ForEachEntry(name, value.children[i], action, prefix + std::to_string(i + 1));
    }
  }

  // A constant may be used above the line that defines it, so all are named before any is expanded.
  // Those whose names need no number go first, since the others' ranges may use them.
  void AddConstants() {
    for (const bool computed : {false, true}) {
      for (const Statement& statement : statements_) {
        if (statement.kind != StatementKind::kConstant) continue;
        if (computed != (!statement.clauses.empty() || !statement.name->children.empty())) continue;
        scope_.Repeat(statement.clauses, [&] { NameConstants(statement); });
        if (DefinesWholeTable(statement)) scope_.CloseTable(statement.name->token->text);
      }
    }
    for (const std::string& name : constants_) {
      model_.constants[name] = expander_.ExpandConstant(name);
    }
  }

  void NameConstants(const Statement& statement) {
    const auto define = [&](const std::string& name, const Node& value) {
      if (!scope_.DefineConstant(name, value)) {
        scope_.Fail(*statement.name, Quoted(name) + " is defined twice");
      }
      constants_.push_back(name);
    };
    ForEachEntry(scope_.NameOf(*statement.name), statement.expressions[0], define);
  }

  // The members of a family are name[1], name[2], ..., unless the name has indices of its own.
  std::string LabelOf(const Statement& statement) {
    if (!statement.name) return "";
    std::string label = scope_.NameOf(*statement.name);
    if (statement.name->children.empty() && !statement.clauses.empty()) {
      label += '[';
      for (const Scope::Index& index : scope_.indices()) label += IndexText(index.value) + ',';
      label.back() = ']';
      if (label.size() > kMaxNameBytes)
        scope_.Fail(*statement.name, "this name is over 100 bytes long");
    }
    if (!labels_.insert(label).second)
      scope_.Fail(*statement.name, Quoted(label) + " is used twice");
    return label;
  }

  // The links of a chain such as a <= b <= c are name.1 and name.2.
  void AddChain(const Statement& statement) {
    const std::string label = LabelOf(statement);
    const std::size_t links = statement.relations.size();
    Signomial lhs = expander_.Expand(statement.expressions[0]);
    for (std::size_t link = 1; link <= links; ++link) {
      Constraint constraint{std::exchange(lhs, {}), statement.relations[link - 1],
                            expander_.Expand(statement.expressions[link]), label};
      if (links > 1 && !label.empty()) constraint.name += "." + std::to_string(link);
      if (link < links) lhs = constraint.rhs;
      model_.Add(std::move(constraint));
    }
  }

  void FindVariables() {
    const auto add = [&](const Signomial& expression) {
      for (const Monomial& term : expression.terms()) {
        for (const Factor& factor : term.factors) {
          if (!scope_.IsConstant(factor.name)) variables_.insert(factor.name);
        }
      }
    };
    add(model_.objective);
    for (const Constraint& constraint : model_.constraints) {
      add(constraint.lhs);
      add(constraint.rhs);
    }
    for (const Formula& formula : model_.formulas) std::ranges::for_each(formula.arguments, add);
  }

  // The variable of this name, or else all of name[...].
  std::vector<std::string> VariablesNamed(const std::string& name, const Node& at) {
    if (variables_.empty()) FindVariables();
    if (variables_.contains(name)) return {name};
    const char after_bracket = '[' + 1;
    std::vector<std::string> family(variables_.lower_bound(name + '['),
                                    variables_.lower_bound(name + after_bracket));
    if (family.empty()) scope_.Fail(at, Quoted(name) + " is not a variable");
    scope_.Spend(static_cast<double>(family.size()), at);
    return family;
  }

  void AddIntegers(const Statement& statement) {
    const Node& name = *statement.name;
    for (std::string& variable : VariablesNamed(scope_.NameOf(name), name)) {
      model_.integers.insert(std::move(variable));
    }
  }

  void AddStarts(const Statement& statement) {
    const auto add = [&](const std::string& name, const Node& written) {
      const double value = expander_.Number(written);
      if (!(value > 0 && std::isfinite(value))) {
        scope_.Fail(written, "a start must be a positive number");
      }
      for (const std::string& variable : VariablesNamed(name, *statement.name)) {
        if (model_.start.emplace(variable, value).second) continue;
        scope_.Fail(*statement.name, Quoted(variable) + " has a start already");
      }
    };
    ForEachEntry(scope_.NameOf(*statement.name), statement.expressions[0], add);
  }

  const std::vector<Statement>& statements_;
  Model model_;
  Scope scope_;
  Expander expander_;
  std::vector<std::string> constants_;
  std::unordered_set<std::string> labels_;
  std::set<std::string> variables_;
};

}  // namespace
}  // namespace gp::language

namespace gp::internal {

Model ReadTextForm(std::string_view source, const std::vector<NamedValue>& settings) {
  language::CheckFormatFirst(source);
  const std::vector<language::Token> tokens = language::Tokenize(source);
  const language::Syntax syntax = language::Parse(source, tokens);
  return language::ModelBuilder(source, syntax, settings).Build();
}

}  // namespace gp::internal
