#include "solver/language/lexer.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <string>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/text.h"

namespace gp::language {
namespace {

using enum TokenKind;
using internal::FailAt;
using internal::Quoted;

constexpr std::size_t kMaxBracketDepth = 100;
constexpr std::size_t kMaxTokens = 10'000'000;

struct Spelling {
  std::string_view text;
  TokenKind kind;
};

// A spelling comes before any that it starts with. The last rows are what pasted formulas hold.
constexpr auto kOperators = std::to_array<Spelling>({
    {"**", kPower}, {"*", kTimes},   {"+", kPlus},       {"-", kMinus},       {"/", kDivide},
    {"^", kPower},  {"(", kOpen},    {")", kClose},      {"<=", kAtMost},     {">=", kAtLeast},
    {"==", kEqual}, {"=", kAssign},  {"[", kOpenSquare}, {"]", kCloseSquare}, {",", kComma},
    {"..", kDots},  {"<", kLess},    {">", kGreater},    {"!=", kUnequal},    {":", kColon},
    {"≤", kAtMost}, {"≥", kAtLeast}, {"≠", kUnequal},    {"−", kMinus},       {"×", kTimes},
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
  if (rest[0] == '{') return "unexpected '{'; the JSON form allows no comment or text before it";
  if ((rest[0] & 0x80) == 0) return "unexpected " + Quoted(rest.substr(0, 1));
  return "unexpected character; use plain operators such as - and ^2, and save the file as UTF-8";
}

bool EndsOperand(TokenKind kind) {
  return kind == kNumber || kind == kName || kind == kSuffix || kind == kClose ||
         kind == kCloseSquare;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> Run() {
    while (at_ < source_.size()) {
      internal::Checkpoint();
      const char c = source_[at_];
      const auto space = std::ranges::find_if(
          kSpaces, [&](std::string_view text) { return source_.substr(at_).starts_with(text); });
      if (space != kSpaces.end()) {
        at_ += space->size();
      } else if (c == '#') {
        at_ = source_.find_first_of("\r\n", at_);
      } else if (c == '\n' || c == '\r' || c == ';') {
        EndLine(c);
      } else {
        Add(ReadToken());
      }
    }
    if (!open_.empty()) {
      const std::size_t at = open_.back();
      FailAt(source_, at, "this " + Quoted(source_.substr(at, 1)) + " is never closed");
    }
    tokens_.push_back({kEnd, source_.substr(source_.size())});
    return std::move(tokens_);
  }

 private:
  [[nodiscard]] TokenKind Last() const { return tokens_.empty() ? kEnd : tokens_.back().kind; }

  void EndLine(char c) {
    const bool complete = open_.empty() && EndsOperand(Last());
    if (complete || (c == ';' && Last() != kEnd)) tokens_.push_back({kEnd, source_.substr(at_, 0)});
    ++at_;
  }

  void Add(const Token& token) {
    if (tokens_.size() >= kMaxTokens)
      FailAt(source_, at_, "the problem has over 10 million tokens");
    if (token.kind == kOpen || token.kind == kOpenSquare) open_.push_back(at_);
    if (open_.size() > kMaxBracketDepth) FailAt(source_, at_, "brackets are nested over 100 deep");
    if (token.kind == kClose || token.kind == kCloseSquare) {
      if (open_.empty()) FailAt(source_, at_, "this " + Quoted(token.text) + " closes nothing");
      open_.pop_back();
    }
    if (OpensRange(token)) ++ranges_before_dots_;
    if (token.kind == kDots && ranges_before_dots_ > 0) --ranges_before_dots_;
    tokens_.push_back(token);
    at_ += token.text.size();
  }

  // The "in" of "for i in" or of ", j in". In "minimize for s.t. in >= 1" both words are variables.
  [[nodiscard]] bool OpensRange(const Token& token) const {
    if (token.kind != kName || Last() != kName) return false;
    if (tokens_.size() < 2 || !IsWord(token, {"in"})) return false;
    const Token& before = tokens_[tokens_.size() - 2];
    return (before.kind == kComma || IsWord(before, {"for"})) && !IsWord(tokens_.back(), {"s.t."});
  }

  [[nodiscard]] Token ReadToken() const {
    const std::string_view rest = source_.substr(at_);
    const bool dot = rest[0] == '.' && rest.size() > 1;
    if (IsDigit(rest[0]) || (dot && IsDigit(rest[1]))) return ReadNumber(rest);
    if (const std::size_t size = NameSize(rest)) return {kName, CheckedName(rest.substr(0, size))};
    if (dot && Last() == kCloseSquare) {
      const std::size_t size = NameSize(rest.substr(1));
      if (size > 0) return {kSuffix, CheckedName(rest.substr(0, 1 + size))};
    }
    for (const auto& [text, kind] : kOperators) {
      if (rest.starts_with(text)) return {kind, rest.substr(0, text.size())};
    }
    FailAt(source_, at_, Complaint(rest));
  }

  [[nodiscard]] Token ReadNumber(std::string_view rest) const {
    double number = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
    std::string_view text(rest.begin(), end);
    if (error != std::errc()) FailAt(source_, at_, Quoted(text) + " is out of range");
    // "1." is a number, but in 1..3 its dot belongs to the range.
    if (rest.substr(text.size() - 1).starts_with("..")) text.remove_suffix(1);
    return {kNumber, text, number};
  }

  // "a..b" is one name, except where a range is waiting for its dots.
  [[nodiscard]] std::string_view CheckedName(std::string_view name) const {
    if (ranges_before_dots_ > 0) name = name.substr(0, name.find(".."));
    if (name.size() > kMaxNameBytes) FailAt(source_, at_, "this name is over 100 bytes long");
    return name;
  }

  std::string_view source_;
  std::size_t at_ = 0;
  std::vector<Token> tokens_;
  std::vector<std::size_t> open_;  // Where each open bracket is.
  int ranges_before_dots_ = 0;
};

}  // namespace

bool IsWord(const Token& token, std::initializer_list<std::string_view> words) {
  return token.kind == kName && std::ranges::any_of(words, [&](std::string_view word) {
           return std::ranges::equal(token.text, word, {},
                                     [](unsigned char c) { return std::tolower(c); });
         });
}

std::vector<Token> Tokenize(std::string_view source) { return Lexer(source).Run(); }

}  // namespace gp::language
