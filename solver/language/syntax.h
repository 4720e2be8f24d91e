// The text form as a tree, before any range is run or any bracket is multiplied out.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "solver/expression.h"
#include "solver/language/lexer.h"

namespace gp::language {

// Each kind's comment lists its children.
enum class NodeKind {
  kNumber,
  kName,     // The kIndices and kSuffix parts that follow the name's token.
  kIndices,  // An expression for each index between one pair of square brackets.
  kSuffix,
  kSum,         // The terms.
  kProduct,     // The factors.
  kNegative,    // The operand.
  kReciprocal,  // The operand.
  kPower,       // The base and the exponent.
  kCall,        // The arguments, each an expression or a kRepeat.
  kList,        // The entries, each an expression or a kList.
  kRepeat,      // An expression, and then the clauses to repeat it over.
  kRange,       // A clause: the first and the last value. The token is the index.
  kCondition,   // A clause: the two sides. The token is the comparison.
};

struct Node {
  NodeKind kind = NodeKind::kNumber;
  const Token* token = nullptr;  // The number, name or operator, where a fault is reported.
  std::string_view text;         // All that the node was read from.
  std::vector<Node> children;
};

enum class StatementKind { kMinimize, kMaximize, kConstraint, kConstant, kStart, kInteger };

struct Statement {
  StatementKind kind = StatementKind::kConstraint;
  std::optional<Node> name;
  // The objective, the value, or the sides of a chain with the relations between them.
  std::vector<Node> expressions;
  std::vector<Relation> relations;
  std::vector<Node> clauses;
};

struct Syntax {
  std::vector<Statement> statements;
  bool has_ranges = false;
};

// The tree points into `tokens`, which point into `source`. Throws InputError.
[[nodiscard]] Syntax Parse(std::string_view source, const std::vector<Token>& tokens);

}  // namespace gp::language
