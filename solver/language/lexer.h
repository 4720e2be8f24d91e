#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

namespace gp::language {

enum class TokenKind {
  kNumber,
  kName,
  kSuffix,  // The rest of a name after an index, as ".area" in wing[i].area.
  kPlus,
  kMinus,
  kTimes,
  kDivide,
  kPower,
  kOpen,
  kClose,
  kOpenSquare,
  kCloseSquare,
  kComma,
  kDots,
  kLess,
  kGreater,
  kUnequal,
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

// Whether the token is one of these words, which are in lower case, in any case.
[[nodiscard]] bool IsWord(const Token& token, std::initializer_list<std::string_view> words);

inline constexpr std::size_t kMaxNameBytes = 100;

// Splits the text form into statements, each closed by a kEnd. A line's end closes one, unless it
// is inside brackets or follows an operator. Throws InputError.
[[nodiscard]] std::vector<Token> Tokenize(std::string_view source);

}  // namespace gp::language
