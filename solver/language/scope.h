#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "solver/language/syntax.h"
#include "solver/model.h"

namespace gp::language {

// What the names of a file mean at a place in it: its constants, and the indices of the ranges that
// are running. It finds the numbers that reading needs, such as the end of a range, and keeps
// reading within its limits. Throws InputError.
class Scope {
 public:
  struct Index {
    std::string_view name;
    double value = 0;
  };
  // A value as written, and the indices that it was written under.
  struct Definition {
    const Node* value = nullptr;
    std::vector<Index> indices;
  };
  using Action = std::function<void()>;

  Scope(std::string_view source, bool has_ranges, const std::vector<NamedValue>& settings);

  [[noreturn]] void Fail(const Node& at, const std::string& message) const;
  // Charges work that is about to be done, in terms and factors.
  void Spend(double work, const Node& at);
  // Charges for evaluating one node. Outside ranges, the limit on tokens does that.
  void Visit(const Node& node);
  [[nodiscard]] double budget() const { return budget_; }

  // Returns false if the name is taken. `value` is read under the indices that are running.
  bool DefineConstant(const std::string& name, const Node& value);
  // From now on, a name such as stem or stem[9] must be a constant, and cannot be a variable.
  void CloseTable(std::string_view stem) { tables_.insert(stem); }
  [[nodiscard]] bool IsConstant(const std::string& name) const { return constants_.contains(name); }
  // Runs the action on a constant's value, under the indices of its definition.
  void WithDefinition(const std::string& name, const std::function<void(const Node&)>& action);
  // Fails if the name of something that is not a constant looks like an entry of a table.
  void CheckOutsideTables(const Node& node, const std::string& name) const;

  // Runs the action for each combination of the ranges' values that meets the conditions.
  void Repeat(std::span<const Node> clauses, const Action& action);
  // Runs the action on each argument of a call, with a repeated one once for each repeat.
  void ForEachArgument(const Node& call, const std::function<void(const Node&)>& action);
  [[nodiscard]] std::span<const Index> indices() const { return indices_; }
  [[nodiscard]] std::optional<double> IndexValue(const Node& name) const;

  // With its indices worked out, so that x[i + 1] is "x[3]".
  std::string NameOf(const Node& name);
  double Number(const Node& node);
  double Apply(const Node& at, std::string_view function,
               const std::vector<double>& arguments) const;
  // The constants whose values Number has needed so far.
  [[nodiscard]] std::set<std::string> UsedConstants() const;

 private:
  enum class Progress { kUnused, kEvaluating, kKnown };
  struct Constant {
    Definition definition;
    Progress progress = Progress::kUnused;
    double value = 0;
  };

  double Compute(const Node& node);
  double ComputeCall(const Node& call);
  double ConstantValue(const Node& node);
  double Whole(const Node& node);
  bool Holds(const Node& condition);

  std::string_view source_;
  double budget_;
  double index_values_ = 0;
  int depth_ = 0;
  std::unordered_map<std::string, double> settings_;
  std::unordered_map<std::string, Constant> constants_;
  std::set<std::string_view> tables_;
  std::vector<Index> indices_;
};

// The function that a call names, in lower case and in the spelling that internal/functions.h has.
[[nodiscard]] std::string FunctionOf(const Node& call);
// A whole number as it stands in a name.
[[nodiscard]] std::string IndexText(double index);

}  // namespace gp::language
