// value     = sum | "[" value ("," value)* [","] "]"
// sum       = product (("+" | "-") product)*
// product   = power (("*" | "/") power)*
// power     = ("+" | "-")* atom ["^" power]
// atom      = number | name | "(" sum ")" | word "(" [sum clauses ("," sum clauses)*] ")"
// name      = word ("[" sum ("," sum)* "]" [suffix])*
// clauses   = ("for" range ("," range)* ["if" condition ("and" condition)*])*
// range     = word "in" sum ".." sum
// condition = sum ("<" | "<=" | "==" | "!=" | ">=" | ">") sum
#include "solver/language/expression_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/text.h"

namespace gp::language {
namespace {

// Reading and evaluating recurse this deep, which a thread's stack holds with room to spare.
constexpr int kMaxExpressionDepth = 200;

// An initializer list would copy each whole subtree.
template <typename... Nodes>
std::vector<Node> Children(Nodes... nodes) {
  std::vector<Node> children;
  children.reserve(sizeof...(nodes));
  (children.push_back(std::move(nodes)), ...);
  return children;
}

}  // namespace

const Token& ExpressionParser::Peek(std::size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

bool ExpressionParser::Accept(TokenKind kind) {
  if (Peek().kind != kind) return false;
  ++next_;
  return true;
}

bool ExpressionParser::AcceptWord(std::string_view word) {
  return IsWord(Peek(), {word}) && Accept(TokenKind::kName);
}

void ExpressionParser::Fail(const Token& at, const std::string& message) const {
  internal::FailAt(source_, at.text.data() - source_.data(), message);
}

void ExpressionParser::Expected(const std::string& what) const {
  const Token& found = Peek();
  if (found.kind == TokenKind::kLess || found.kind == TokenKind::kGreater) {
    Fail(found, "write '<=' or '>='; no inequality is strict");
  }
  if (found.kind == TokenKind::kComma) {
    Fail(found, "unexpected ','; write numbers as 1234.5, and one statement a line");
  }
  if (found.kind == TokenKind::kEnd) {
    Fail(found, "expected " + what + ", but found the end of the line");
  }
  Fail(found, "expected " + what + ", but found " + internal::Quoted(found.text));
}

Node ExpressionParser::Finish(NodeKind kind, const Token& token, const Token& first,
                              std::vector<Node> children) const {
  internal::Checkpoint();
  return {kind, &token, {first.text.begin(), tokens_[next_ - 1].text.end()}, std::move(children)};
}

Node ExpressionParser::Value() {
  const Token& first = Peek();
  if (!Accept(TokenKind::kOpenSquare)) return Sum();
  std::vector<Node> entries = Children(Value());
  while (Accept(TokenKind::kComma) && Peek().kind != TokenKind::kCloseSquare) {
    entries.push_back(Value());
  }
  if (!Accept(TokenKind::kCloseSquare)) Expected("',' or ']'");
  return Finish(NodeKind::kList, first, first, std::move(entries));
}

// Each term's sign is left for Power to read.
Node ExpressionParser::Sum() {
  const auto at_sign = [&] {
    return Peek().kind == TokenKind::kPlus || Peek().kind == TokenKind::kMinus;
  };
  const Token& first = Peek();
  Node term = Product();
  if (!at_sign()) return term;
  std::vector<Node> terms = Children(std::move(term));
  while (at_sign()) terms.push_back(Product());
  return Finish(NodeKind::kSum, first, first, std::move(terms));
}

Node ExpressionParser::Product() {
  const auto at_operator = [&] {
    return Peek().kind == TokenKind::kTimes || Peek().kind == TokenKind::kDivide;
  };
  const Token& first = Peek();
  Node factor = Power();
  if (!at_operator()) return factor;
  std::vector<Node> factors = Children(std::move(factor));
  while (at_operator()) {
    const Token& operation = Take();
    factor = Power();
    if (operation.kind == TokenKind::kDivide) {
      factor = Finish(NodeKind::kReciprocal, operation, operation, Children(std::move(factor)));
    }
    factors.push_back(std::move(factor));
  }
  return Finish(NodeKind::kProduct, first, first, std::move(factors));
}

Node ExpressionParser::Power() {
  const Token& first = Peek();
  bool negative = false;
  while (Peek().kind == TokenKind::kPlus || Peek().kind == TokenKind::kMinus) {
    negative ^= Take().kind == TokenKind::kMinus;
  }
  ++depth_;
  if (depth_ > kMaxExpressionDepth) Fail(Peek(), "this expression is nested too deeply");
  const Token& base = Peek();
  Node result = Atom();
  if (Peek().kind == TokenKind::kPower) {
    const Token& operation = Take();
    Node exponent = Power();
    result =
        Finish(NodeKind::kPower, operation, base, Children(std::move(result), std::move(exponent)));
  }
  --depth_;
  if (!negative) return result;
  return Finish(NodeKind::kNegative, first, first, Children(std::move(result)));
}

Node ExpressionParser::Atom() {
  const Token& first = Peek();
  if (Accept(TokenKind::kNumber)) return Finish(NodeKind::kNumber, first, first);
  if (first.kind == TokenKind::kName) return Peek(1).kind == TokenKind::kOpen ? Call() : Name();
  if (!Accept(TokenKind::kOpen)) Expected("a number, a name or '('");
  Node inner = Sum();
  if (!Accept(TokenKind::kClose)) Expected("an operator or ')'");
  return inner;
}

Node ExpressionParser::Name() {
  const Token& word = Peek();
  if (!Accept(TokenKind::kName)) Expected("a name");
  std::vector<Node> parts;
  while (Peek().kind == TokenKind::kOpenSquare) {
    const Token& open = Take();
    std::vector<Node> indices = Children(Sum());
    while (Accept(TokenKind::kComma)) indices.push_back(Sum());
    if (!Accept(TokenKind::kCloseSquare)) Expected("',' or ']'");
    parts.push_back(Finish(NodeKind::kIndices, open, open, std::move(indices)));
    const Token& suffix = Peek();
    if (Accept(TokenKind::kSuffix)) parts.push_back(Finish(NodeKind::kSuffix, suffix, suffix));
  }
  return Finish(NodeKind::kName, word, word, std::move(parts));
}

Node ExpressionParser::Call() {
  const Token& function = Take();
  Accept(TokenKind::kOpen);
  std::vector<Node> arguments;
  while (!Accept(TokenKind::kClose)) {
    if (!arguments.empty() && !Accept(TokenKind::kComma)) Expected("an operator, ',' or ')'");
    const Token& first = Peek();
    Node argument = Sum();
    std::vector<Node> clauses = Clauses();
    if (!clauses.empty()) {
      clauses.insert(clauses.begin(), std::move(argument));
      argument = Finish(NodeKind::kRepeat, first, first, std::move(clauses));
    }
    arguments.push_back(std::move(argument));
  }
  return Finish(NodeKind::kCall, function, function, std::move(arguments));
}

std::vector<Node> ExpressionParser::Clauses() {
  // No statement starts with "for i in", so such a line continues the one before.
  if (Peek().kind == TokenKind::kEnd && IsWord(Peek(1), {"for"}) && IsWord(Peek(3), {"in"}) &&
      Peek(2).kind == TokenKind::kName) {
    Take();
  }
  const int outer_depth = depth_;
  std::vector<Node> clauses;
  while (AcceptWord("for")) {
    clauses.push_back(Range());
    while (Peek().kind == TokenKind::kComma && IsWord(Peek(2), {"in"})) {
      Take();
      clauses.push_back(Range());
    }
    if (!AcceptWord("if")) continue;
    clauses.push_back(Condition());
    while (AcceptWord("and")) clauses.push_back(Condition());
  }
  depth_ = outer_depth;
  return clauses;
}

// A clause runs inside those before it, so each counts as a level of nesting.
Node ExpressionParser::Range() {
  ++depth_;
  has_ranges_ = true;
  const Token& index = Peek();
  if (!Accept(TokenKind::kName)) Expected("the name of an index");
  if (!AcceptWord("in")) Expected("'in'");
  Node first = Sum();
  if (!Accept(TokenKind::kDots)) Expected("'..', as in 1..n");
  Node last = Sum();
  return Finish(NodeKind::kRange, index, index, Children(std::move(first), std::move(last)));
}

Node ExpressionParser::Condition() {
  constexpr std::array kComparisons = {TokenKind::kLess,    TokenKind::kAtMost,
                                       TokenKind::kEqual,   TokenKind::kUnequal,
                                       TokenKind::kAtLeast, TokenKind::kGreater};
  ++depth_;
  const Token& first = Peek();
  Node lhs = Sum();
  if (std::ranges::count(kComparisons, Peek().kind) == 0) Expected("a comparison such as '!='");
  const Token& comparison = Take();
  Node rhs = Sum();
  return Finish(NodeKind::kCondition, comparison, first, Children(std::move(lhs), std::move(rhs)));
}

}  // namespace gp::language
