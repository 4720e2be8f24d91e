#pragma once

#include <string_view>
#include <vector>

namespace gp::internal {

enum class TokenKind {
  kNumber,
  kName,
  kPlus,
  kMinus,
  kTimes,
  kDivide,
  kPower,
  kOpen,
  kClose,
  kAtMost,
  kAtLeast,
  kEqual,
  kAssign,
  kColon,
  kEnd,  // Of a statement.
};

struct Token {
  TokenKind kind = TokenKind::kEnd;
  std::string_view text;  // Points into the source.
  double number = 0;
};

// Splits the text form into statements, each closed by a kEnd. A line's end closes one, unless it
// is inside brackets or follows an operator. Throws InputError.
[[nodiscard]] std::vector<Token> Tokenize(std::string_view source);

}  // namespace gp::internal
