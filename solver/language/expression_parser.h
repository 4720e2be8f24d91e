#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "solver/language/syntax.h"

namespace gp::language {

// A place in the tokens, and the grammar of all that is smaller than a statement. Throws
// InputError.
class ExpressionParser {
 public:
  ExpressionParser(std::string_view source, const std::vector<Token>& tokens)
      : source_(source), tokens_(tokens) {}

  [[nodiscard]] bool AtEnd() const { return next_ >= tokens_.size(); }
  [[nodiscard]] const Token& Peek(std::size_t ahead = 0) const;
  const Token& Take() { return tokens_[next_++]; }
  bool Accept(TokenKind kind);
  bool AcceptWord(std::string_view word);
  [[noreturn]] void Fail(const Token& at, const std::string& message) const;
  [[noreturn]] void Expected(const std::string& what) const;

  Node Sum();
  Node Name();
  // A sum, or a list in square brackets.
  Node Value();
  // Empty unless "for" comes next.
  std::vector<Node> Clauses();

  [[nodiscard]] bool has_ranges() const { return has_ranges_; }

 private:
  Node Product();
  Node Power();
  Node Atom();
  Node Call();
  Node Range();
  Node Condition();
  // A node that runs from `first` to the last token taken.
  [[nodiscard]] Node Finish(NodeKind kind, const Token& token, const Token& first,
                            std::vector<Node> children = {}) const;

  std::string_view source_;
  const std::vector<Token>& tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
  bool has_ranges_ = false;
};

}  // namespace gp::language
