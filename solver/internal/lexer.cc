#include "solver/internal/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "solver/internal/text.h"

namespace gp::internal {
namespace {

using enum TokenKind;

constexpr std::size_t kMaxNameBytes = 100;
constexpr std::size_t kMaxBracketDepth = 100;
constexpr std::size_t kMaxTokens = 10'000'000;

struct Spelling {
  std::string_view text;
  TokenKind kind;
};

// A spelling comes before any that it starts with. The last rows are what pasted formulas hold.
constexpr auto kOperators = std::to_array<Spelling>({
    {"**", kPower},
    {"*", kTimes},
    {"+", kPlus},
    {"-", kMinus},
    {"/", kDivide},
    {"^", kPower},
    {"(", kOpen},
    {")", kClose},
    {"<=", kAtMost},
    {">=", kAtLeast},
    {"==", kEqual},
    {"=", kAssign},
    {":", kColon},
    {"≤", kAtMost},
    {"≥", kAtLeast},
    {"−", kMinus},
    {"×", kTimes},
    {"·", kTimes},
});
constexpr auto kSpaces = std::to_array<std::string_view>({" ", "\t", "\u00a0"});

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// The bytes of a Latin or Greek letter at the front, or 0. Other symbols stay out of names, so that
// a superscript or a dash is an error and not a new variable.
std::size_t LetterSize(std::string_view text) {
  if (text.empty()) return 0;
  const char c = text[0];
  if (c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) return 1;
  if (text.size() < 2 || (c & 0xE0) != 0xC0 || (text[1] & 0xC0) != 0x80) return 0;
  const char32_t code = (c & 0x1F) << 6 | (text[1] & 0x3F);
  const bool latin = code >= U'À' && code <= U'ž' && code != U'×' && code != U'÷';
  return latin || code == U'µ' || (code >= U'Α' && code <= U'ω') ? 2 : 0;
}

// A name may hold digits, dots and whole indices: wing.area[3].
std::size_t NameSize(std::string_view text) {
  std::size_t size = LetterSize(text);
  while (size > 0 && size < text.size()) {
    if (const std::size_t letter = LetterSize(text.substr(size))) {
      size += letter;
    } else if (IsDigit(text[size]) || text[size] == '.') {
      ++size;
    } else if (text[size] == '[') {
      const std::size_t close = text.find_first_not_of("0123456789,", size + 1);
      if (close == text.npos || text[close] != ']' || close == size + 1) break;
      size = close + 1;
    } else {
      break;
    }
  }
  return size;
}

std::string Complaint(std::string_view rest) {
  if (rest[0] == '<' || rest[0] == '>') return "write '<=' or '>='; no inequality is strict";
  if (rest[0] == '{') return "unexpected '{'; the JSON form allows no comment or text before it";
  if (rest[0] == ',') return "unexpected ','; write numbers as 1234.5, and one statement a line";
  if ((rest[0] & 0x80) == 0) return "unexpected " + Quoted(rest.substr(0, 1));
  return "unexpected character; use plain operators such as - and ^2, and save the file as UTF-8";
}

Token ReadToken(std::string_view source, std::size_t at) {
  const std::string_view rest = source.substr(at);
  if (IsDigit(rest[0]) || (rest.size() > 1 && rest[0] == '.' && IsDigit(rest[1]))) {
    double number = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
    const std::string_view text(rest.begin(), end);
    if (error != std::errc()) FailAt(source, at, Quoted(text) + " is out of range");
    return {kNumber, text, number};
  }
  if (const std::size_t size = NameSize(rest)) {
    if (size > kMaxNameBytes) FailAt(source, at, "this name is over 100 bytes long");
    return {kName, rest.substr(0, size)};
  }
  for (const auto& [text, kind] : kOperators) {
    if (rest.starts_with(text)) return {kind, rest.substr(0, text.size())};
  }
  FailAt(source, at, Complaint(rest));
}

}  // namespace

std::vector<Token> Tokenize(std::string_view source) {
  std::vector<Token> tokens;
  std::vector<std::size_t> open;
  for (std::size_t at = 0; at < source.size();) {
    const char c = source[at];
    const auto space = std::ranges::find_if(
        kSpaces, [&](std::string_view text) { return source.substr(at).starts_with(text); });
    if (space != kSpaces.end()) {
      at += space->size();
    } else if (c == '#') {
      at = source.find_first_of("\r\n", at);
    } else if (c == '\n' || c == '\r' || c == ';') {
      const TokenKind last = tokens.empty() ? kEnd : tokens.back().kind;
      const bool complete = open.empty() && (last == kNumber || last == kName || last == kClose);
      if (complete || (c == ';' && last != kEnd)) tokens.push_back({kEnd, source.substr(at, 0)});
      ++at;
    } else {
      if (tokens.size() >= kMaxTokens) FailAt(source, at, "the problem has over 10 million tokens");
      const Token& token = tokens.emplace_back(ReadToken(source, at));
      if (token.kind == kOpen) open.push_back(at);
      if (open.size() > kMaxBracketDepth) FailAt(source, at, "brackets are nested over 100 deep");
      if (token.kind == kClose) {
        if (open.empty()) FailAt(source, at, "this ')' closes nothing");
        open.pop_back();
      }
      at += token.text.size();
    }
  }
  if (!open.empty()) FailAt(source, open.back(), "this '(' is never closed");
  tokens.push_back({kEnd, source.substr(source.size())});
  return tokens;
}

}  // namespace gp::internal
