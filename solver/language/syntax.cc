// statement = "format" number
//           | ("minimize" | "maximize") [":"] sum
//           | ("const" | "start") name "=" value clauses
//           | "integer" name clauses ("," name clauses)*
//           | ["subject to"] [[name ":"] sum (("<=" | ">=" | "==") sum)+ clauses]
//
// No word is reserved. Each is a keyword only where a variable of that name could not stand.
#include "solver/language/syntax.h"

#include <utility>

#include "solver/internal/text.h"
#include "solver/language/expression_parser.h"

namespace gp::language {
namespace {

class StatementParser : private ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  Syntax Run() {
    while (!AtEnd()) {
      SkipSubjectTo();
      if (Peek().kind != TokenKind::kEnd) ReadStatement();
      if (AtSubjectTo()) continue;
      const TokenKind next = Peek().kind;
      if (next == TokenKind::kName || next == TokenKind::kNumber || next == TokenKind::kOpen) {
        Expected("an operator such as '*'");
      }
      if (!Accept(TokenKind::kEnd)) Expected("the end of the line");
    }
    if (!has_objective_) Fail(Peek(), "there is no 'minimize' or 'maximize' line");
    return {std::move(statements_), has_ranges()};
  }

 private:
  [[nodiscard]] bool AtSubjectTo() const {
    return IsWord(Peek(), {"s.t."}) || (IsWord(Peek(), {"subject"}) && IsWord(Peek(1), {"to"}));
  }

  void SkipSubjectTo() {
    if (!AtSubjectTo()) return;
    if (IsWord(Take(), {"subject"})) Take();
    Accept(TokenKind::kColon);
  }

  void ReadStatement() {
    const bool before_name = Peek(1).kind == TokenKind::kName;
    const bool before_operand = before_name || Peek(1).kind == TokenKind::kNumber;
    if (IsWord(Peek(), {"minimize", "minimise"})) {
      Objective(StatementKind::kMinimize);
    } else if (IsWord(Peek(), {"maximize", "maximise"})) {
      Objective(StatementKind::kMaximize);
    } else if (before_operand && IsWord(Peek(), {"min", "max"})) {
      Fail(Peek(), "write 'minimize' or 'maximize' in full");
    } else if (before_name && IsWord(Peek(), {"const", "constant"})) {
      Assignment(StatementKind::kConstant);
    } else if (before_name && IsWord(Peek(), {"start"})) {
      Assignment(StatementKind::kStart);
    } else if (before_name && IsWord(Peek(), {"integer", "integers"})) {
      Integers();
    } else if (Peek(1).kind == TokenKind::kNumber && IsWord(Peek(), {"format"})) {
      const Token& word = Take();
      const double version = Take().number;
      if (version != 1) Fail(word, internal::FormatFault(version));
    } else {
      Chain();
    }
  }

  void Objective(StatementKind kind) {
    if (has_objective_) Fail(Peek(), "there is an objective already");
    has_objective_ = true;
    Take();
    Accept(TokenKind::kColon);
    statements_.emplace_back(Statement{kind}).expressions.push_back(Sum());
    if (IsWord(Peek(), {"for"})) Fail(Peek(), "there is one objective; write sum(... for ...)");
  }

  void Assignment(StatementKind kind) {
    Take();
    Statement statement{kind, Name()};
    if (!Accept(TokenKind::kAssign)) Expected("'='");
    statement.expressions.push_back(Value());
    statement.clauses = Clauses();
    statements_.push_back(std::move(statement));
  }

  void Integers() {
    Take();
    do {
      statements_.push_back(
          {.kind = StatementKind::kInteger, .name = Name(), .clauses = Clauses()});
    } while (Accept(TokenKind::kComma));
  }

  std::optional<Relation> TakeRelation() {
    if (Accept(TokenKind::kAtMost)) return Relation::kAtMost;
    if (Accept(TokenKind::kAtLeast)) return Relation::kAtLeast;
    if (Accept(TokenKind::kEqual)) return Relation::kEqual;
    if (Peek().kind != TokenKind::kAssign) return std::nullopt;
    Fail(Peek(), "write '==' for an equality, or 'const name = value' for a constant");
  }

  void Chain() {
    Statement statement{StatementKind::kConstraint};
    Node first = Sum();
    if (first.kind == NodeKind::kName && Accept(TokenKind::kColon)) {
      statement.name = std::exchange(first, Sum());
    }
    statement.expressions.reserve(2);
    statement.expressions.push_back(std::move(first));
    while (const auto relation = TakeRelation()) {
      statement.relations.push_back(*relation);
      statement.expressions.push_back(Sum());
    }
    if (statement.relations.empty()) Expected("an operator such as '*' or '<='");
    statement.clauses = Clauses();
    statements_.push_back(std::move(statement));
  }

  std::vector<Statement> statements_;
  bool has_objective_ = false;
};

}  // namespace

Syntax Parse(std::string_view source, const std::vector<Token>& tokens) {
  return StatementParser(source, tokens).Run();
}

}  // namespace gp::language
