// statement  = "format" number | ("const" | "start") name "=" sum | ("minimize" | "maximize") sum
//            | ["subject to"] [[name ":"] sum (("<=" | ">=" | "==") sum)+]
// sum        = product (("+" | "-") product)*
// product    = power (("*" | "/") power)*
// power      = ("+" | "-")* atom ["^" power]
// atom       = number | name | ["sqrt"] "(" sum ")"
#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "solver/internal/forms.h"
#include "solver/internal/lexer.h"
#include "solver/internal/text.h"

namespace gp::internal {
namespace {

using enum TokenKind;

constexpr int kMaxExpressionDepth = 200;
// Multiplying out may make this many terms and factors, beyond two for each byte of the source.
constexpr double kMaxExpansion = 1e6;

bool IsWord(const Token& token, std::initializer_list<std::string_view> words) {
  return token.kind == kName && std::ranges::any_of(words, [&](std::string_view word) {
           return std::ranges::equal(token.text, word, {},
                                     [](unsigned char c) { return std::tolower(c); });
         });
}

double Size(const Signomial& expression) {
  std::size_t size = 0;
  for (const Monomial& term : expression.terms()) size += 1 + term.factors.size();
  return static_cast<double>(size);
}

std::optional<double> AsNumber(const Signomial& expression) {
  double number = 0;
  for (const Monomial& term : expression.terms()) {
    if (!term.factors.empty()) return std::nullopt;
    number += term.coefficient;
  }
  return number;
}

class Parser {
 public:
  explicit Parser(std::string_view source)
      : source_(source), budget_(kMaxExpansion + 2.0 * static_cast<double>(source.size())) {}

  Model Parse() {
    CheckFormatFirst();
    tokens_ = Tokenize(source_);
    // A constant may be used above the line that defines it.
    for (std::size_t i = 0; i + 1 < tokens_.size(); ++i) {
      if (IsWord(tokens_[i], {"const", "constant"}) && tokens_[i + 1].kind == kName) {
        constants_.insert(tokens_[i + 1].text);
      }
    }
    while (next_ < tokens_.size()) {
      try {
        Statement();
      } catch (const InputError&) {
        throw;
      } catch (const std::invalid_argument& error) {
        Fail(*operation_, error.what());
      }
      if (SubjectTo() > 0) continue;
      if (Peek().kind == kName || Peek().kind == kNumber || Peek().kind == kOpen) {
        Expected("an operator such as '*'");
      }
      if (!Accept(kEnd)) Expected("the end of the line");
    }
    if (!has_objective_) Fail(tokens_.back(), "there is no 'minimize' or 'maximize' line");
    for (const Token* name : starts_) {
      if (!variables_.contains(name->text)) Fail(*name, Quoted(name->text) + " is not a variable");
    }
    return std::move(model_);
  }

 private:
  // A newer format may hold characters that this one cannot even split into tokens.
  void CheckFormatFirst() const {
    for (std::size_t at = 0; at < source_.size();) {
      const std::size_t end = std::min(source_.find_first_of("\r\n", at), source_.size());
      std::string_view line = source_.substr(at, end - at);
      line = Trimmed(line.substr(0, line.find('#')));
      const auto version = line.starts_with("format ") ? ParseNumber(line.substr(7)) : std::nullopt;
      if (version && *version != 1) FailAt(source_, at, FormatFault(*version));
      if (!line.empty()) return;
      at = end + 1;
    }
  }

  [[nodiscard]] const Token& Peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& Take() { return tokens_[next_++]; }
  bool Accept(TokenKind kind) {
    if (Peek().kind != kind) return false;
    ++next_;
    return true;
  }

  [[noreturn]] void Fail(const Token& at, const std::string& message) const {
    FailAt(source_, at.text.data() - source_.data(), message);
  }
  [[noreturn]] void Expected(const std::string& what) const {
    const std::string found = Peek().kind == kEnd ? "the end of the line" : Quoted(Peek().text);
    Fail(Peek(), "expected " + what + ", but found " + found);
  }

  // The number of tokens in a "subject to" that comes next.
  [[nodiscard]] int SubjectTo() const {
    if (IsWord(Peek(), {"subject"}) && IsWord(Peek(1), {"to"})) return 2;
    return IsWord(Peek(), {"s.t."}) ? 1 : 0;
  }

  void Statement() {
    if (const int words = SubjectTo()) {
      next_ += words;
      Accept(kColon);
    }
    operation_ = &Peek();
    if (Peek().kind == kEnd) return;
    if (IsWord(Peek(), {"minimize", "minimise", "maximize", "maximise"})) {
      Objective();
    } else if (IsWord(Peek(), {"const", "constant"}) && Peek(1).kind == kName) {
      Constant();
    } else if (IsWord(Peek(), {"start"}) && Peek(1).kind == kName) {
      Start();
    } else if (IsWord(Peek(), {"format"}) && Peek(1).kind == kNumber) {
      if (Peek(1).number != 1) Fail(Peek(), FormatFault(Peek(1).number));
      next_ += 2;
    } else {
      Constraints();
    }
  }

  void Objective() {
    if (std::exchange(has_objective_, true)) Fail(Peek(), "there is an objective already");
    model_.maximize = IsWord(Take(), {"maximize", "maximise"});
    Accept(kColon);
    model_.objective = Sum();
  }

  const Token& AssignedName() {
    ++next_;
    const Token& name = Take();
    if (!Accept(kAssign)) Expected("'='");
    return name;
  }

  void Constant() {
    const Token& name = AssignedName();
    const std::size_t first = next_;
    Signomial value = Sum();
    for (std::size_t i = first; i < next_; ++i) {
      const Token& used = tokens_[i];
      if (used.kind != kName || tokens_[i + 1].kind == kOpen) continue;
      if (used.text == name.text) Fail(used, Quoted(used.text) + " is defined by itself");
      if (!constants_.contains(used.text)) Fail(used, Quoted(used.text) + " is not a constant");
    }
    if (!model_.constants.emplace(name.text, std::move(value)).second) {
      Fail(name, Quoted(name.text) + " is defined twice");
    }
  }

  void Start() {
    const Token& name = AssignedName();
    const Token& first = Peek();
    const double value = AsNumber(Sum()).value_or(0);
    if (!(value > 0 && std::isfinite(value))) Fail(first, "a start must be a positive number");
    if (!model_.start.emplace(name.text, value).second) {
      Fail(name, Quoted(name.text) + " has a start already");
    }
    starts_.push_back(&name);
  }

  std::optional<Relation> TakeRelation() {
    if (Accept(kAtMost)) return Relation::kAtMost;
    if (Accept(kAtLeast)) return Relation::kAtLeast;
    if (Accept(kEqual)) return Relation::kEqual;
    if (Peek().kind != kAssign) return std::nullopt;
    Fail(Peek(), "write '==' for an equality, or 'const name = value' for a constant");
  }

  // The links of a chain such as a <= b <= c are name.1 and name.2.
  void Constraints() {
    std::string name;
    if (Peek().kind == kName && Peek(1).kind == kColon) {
      name = Peek().text;
      if (!labels_.insert(Peek().text).second) Fail(Peek(), Quoted(name) + " is used twice");
      next_ += 2;
    }
    std::vector<Constraint> links;
    Signomial lhs = Sum();
    while (const auto relation = TakeRelation()) {
      Signomial rhs = Sum();
      links.push_back({std::exchange(lhs, rhs), *relation, rhs, name});
    }
    if (links.empty()) Expected("an operator such as '*' or '<='");
    for (int number = 1; Constraint& link : links) {
      if (links.size() > 1 && !name.empty()) link.name += "." + std::to_string(number++);
      model_.Add(std::move(link));
    }
  }

  Signomial Sum() {
    Signomial sum = Product();
    // The sign is left for Power to read.
    while (Peek().kind == kPlus || Peek().kind == kMinus) sum += Product();
    return sum;
  }

  Signomial Product() {
    const Token& first = Peek();
    std::vector<Signomial> parts;
    parts.push_back(Power());
    while (Peek().kind == kTimes || Peek().kind == kDivide) {
      const Token& operation = Take();
      Signomial part = Power();
      parts.push_back(operation.kind == kTimes ? std::move(part) : Raise(part, -1, operation));
    }
    if (parts.size() == 1) return std::move(parts[0]);
    double terms = 1, mean_size = 0;
    for (const Signomial& part : parts) {
      const double count = std::max<double>(part.terms().size(), 1);
      terms *= count;
      mean_size += Size(part) / count;
    }
    Spend(terms * mean_size, first);
    return gp::Product(parts);
  }

  Signomial Power() {
    bool negative = false;
    while (Peek().kind == kPlus || Peek().kind == kMinus) negative ^= Take().kind == kMinus;
    if (++depth_ > kMaxExpressionDepth) Fail(Peek(), "this expression is nested too deeply");
    Signomial result = Atom();
    if (Peek().kind == kPower) {
      const Token& operation = Take();
      const Token& first = Peek();
      const auto exponent = AsNumber(Power());
      if (!exponent) Fail(first, "an exponent must be a number, not a name");
      result = Raise(result, *exponent, operation);
    }
    --depth_;
    if (!negative) return result;
    Spend(Size(result), *operation_);
    return -result;
  }

  Signomial Atom() {
    if (Peek().kind == kNumber) return Take().number;
    if (Peek().kind == kName && Peek(1).kind == kOpen) {
      const Token& function = Take();
      if (!IsWord(function, {"sqrt"})) {
        Fail(function, "the only function is sqrt; to multiply, write '*' before the '('");
      }
      return Raise(Atom(), 0.5, function);
    }
    if (Peek().kind == kName) {
      if (IsWord(Peek(), {"inf", "infinity", "nan"})) Fail(Peek(), "numbers must be finite");
      const std::string_view name = Take().text;
      if (!constants_.contains(name)) variables_.insert(name);
      return Variable(std::string(name));
    }
    if (!Accept(kOpen)) Expected("a number, a name or '('");
    Signomial inner = Sum();
    if (!Accept(kClose)) Expected("an operator or ')'");
    return inner;
  }

  // Charges the work that an operation is about to do, and notes where to blame its errors.
  void Spend(double work, const Token& operation) {
    operation_ = &operation;
    budget_ -= work;
    if (budget_ < 0) Fail(operation, "this multiplies out to too many terms");
  }

  Signomial Raise(const Signomial& written, double exponent, const Token& operation) {
    Spend(Size(written), operation);
    const Signomial base = Simplify(written);
    if (base.terms().size() <= 1) return Pow(base, exponent);
    if (exponent >= 1 && exponent <= 64 && exponent == std::round(exponent)) {
      Signomial power = base;
      for (int done = 1; done < exponent; ++done) {
        Spend(Size(power) * Size(base), operation);
        power = Simplify(power * base);
      }
      return power;
    }
    for (const Monomial& term : base.terms()) {
      for (const Factor& factor : term.factors) {
        if (!constants_.contains(factor.name)) return Pow(base, exponent);
      }
    }
    // A sum of constants takes any power, as a linked constant named by its formula.
    const std::string name = "(" + ToString(base) + ")";
    if (name.size() > 200) Fail(operation, "this sum is long; give it a name with 'const'");
    constants_.insert(model_.constants.emplace(name, base).first->first);
    return Pow(Variable(name), exponent);
  }

  std::string_view source_;
  double budget_;
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
  const Token* operation_ = nullptr;

  Model model_;
  bool has_objective_ = false;
  std::set<std::string_view> constants_, variables_, labels_;
  std::vector<const Token*> starts_;
};

}  // namespace

Model ReadTextForm(std::string_view source) { return Parser(source).Parse(); }

}  // namespace gp::internal
