#include "solver/expression.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <stdexcept>
#include <utility>

#include "solver/internal/text.h"

namespace gp {
namespace {

// Past this, the rounding error of a variable shows in its power.
constexpr double kMaxExponent = 1e6;

// For a product or power of nonzero numbers, where a zero would silently drop the term.
double InRange(double coefficient) {
  if (!std::isnormal(coefficient)) throw std::invalid_argument("a coefficient is out of range");
  return coefficient;
}

void Normalize(Monomial& term) {
  if (!std::isfinite(term.coefficient)) throw std::invalid_argument("a coefficient is not finite");
  auto& factors = term.factors;
  std::ranges::sort(factors, {}, &Factor::name);
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (i + 1 < factors.size() && factors[i + 1].name == factors[i].name) {
      factors[i + 1].exponent += std::exchange(factors[i].exponent, 0);
    } else if (!(std::abs(factors[i].exponent) <= kMaxExponent)) {
      throw std::invalid_argument("the exponent of " + internal::Quoted(factors[i].name) +
                                  " must be from -1e6 to 1e6");
    }
  }
  std::erase_if(factors, [](const Factor& factor) { return factor.exponent == 0; });
}

void MultiplyInto(Monomial& product, const Monomial& by) {
  const bool zero = product.coefficient == 0 || by.coefficient == 0;
  product.coefficient = zero ? 0 : InRange(product.coefficient * by.coefficient);
  product.factors.insert(product.factors.end(), by.factors.begin(), by.factors.end());
}

// An initializer list would copy the term.
Signomial FromTerm(Monomial term) {
  std::vector<Monomial> terms;
  terms.push_back(std::move(term));
  return Signomial(std::move(terms));
}

}  // namespace

Signomial::Signomial(double number) {
  if (number != 0) Normalize(terms_.emplace_back(Monomial{number}));
}

Signomial::Signomial(std::vector<Monomial> terms) : terms_(std::move(terms)) {
  for (Monomial& term : terms_) Normalize(term);
}

bool Signomial::IsPosynomial() const {
  return !terms_.empty() &&
         std::ranges::all_of(terms_, [](const Monomial& term) { return term.coefficient > 0; });
}

Signomial& Signomial::operator+=(const Signomial& other) {
  // By index, since `other` may be this.
  for (std::size_t k = 0, size = other.terms_.size(); k < size; ++k) {
    terms_.push_back(other.terms_[k]);
  }
  return *this;
}

Signomial& Signomial::operator+=(Signomial&& other) {
  std::vector<Monomial> added = std::move(other.terms_);
  terms_.insert(terms_.end(), std::move_iterator(added.begin()), std::move_iterator(added.end()));
  return *this;
}

Signomial& Signomial::operator-=(const Signomial& other) { return *this += -other; }
Signomial& Signomial::operator*=(const Signomial& other) { return *this = *this * other; }

Signomial Variable(std::string name) {
  Monomial term;
  term.factors.push_back({std::move(name), 1});
  return FromTerm(std::move(term));
}

std::vector<Signomial> VectorVariable(const std::string& name, int size) {
  if (size < 0) throw std::invalid_argument(internal::Quoted(name) + " has a negative size");
  std::vector<Signomial> elements(size);
  for (int i = 0; i < size; ++i) elements[i] = Variable(name + "[" + std::to_string(i) + "]");
  return elements;
}

Signomial operator+(Signomial a, const Signomial& b) { return std::move(a += b); }
Signomial operator-(Signomial a, const Signomial& b) { return std::move(a -= b); }

Signomial operator-(const Signomial& a) {
  std::vector<Monomial> terms = a.terms();
  for (Monomial& term : terms) term.coefficient = -term.coefficient;
  return Signomial(std::move(terms));
}

Signomial operator*(const Signomial& a, const Signomial& b) {
  std::vector<Monomial> terms;
  for (const Monomial& left : a.terms()) {
    for (const Monomial& right : b.terms()) MultiplyInto(terms.emplace_back(left), right);
  }
  return Signomial(std::move(terms));
}

Signomial operator/(const Signomial& a, const Signomial& b) { return a * Pow(b, -1); }

Signomial Pow(const Signomial& base, double exponent) {
  if (!std::isfinite(exponent)) throw std::invalid_argument("an exponent is not finite");
  if (exponent == 0) return 1;
  const Signomial simple = Simplify(base);
  const bool whole = exponent == std::round(exponent);
  if (simple.terms().empty()) {
    if (exponent < 0) throw std::invalid_argument("division by zero");
    return 0;
  }
  if (simple.terms().size() == 1) {
    Monomial term = simple.terms()[0];
    if (term.coefficient < 0 && !whole) {
      throw std::invalid_argument("a negative term has no fractional power");
    }
    term.coefficient = InRange(std::pow(term.coefficient, exponent));
    for (Factor& factor : term.factors) factor.exponent *= exponent;
    return FromTerm(std::move(term));
  }
  if (!whole || exponent < 0 || exponent > 64) {
    throw std::invalid_argument(
        "a sum cannot be a divisor, and takes only whole powers up to 64; bound it by a new "
        "variable and use that");
  }
  Signomial power = simple;
  for (int done = 1; done < exponent; ++done) power = Simplify(power * simple);
  return power;
}

Signomial Sum(std::span<const Signomial> parts) {
  Signomial sum;
  for (const Signomial& part : parts) sum += part;
  return sum;
}

// Single terms are gathered first, so that a long product is sorted once.
Signomial Product(std::span<const Signomial> parts) {
  Monomial gathered;
  Signomial sums = 1;
  for (const Signomial& part : parts) {
    if (part.terms().size() == 1) {
      MultiplyInto(gathered, part.terms()[0]);
    } else {
      sums *= part;
    }
  }
  return sums * FromTerm(std::move(gathered));
}

Signomial Simplify(const Signomial& expression) {
  if (expression.terms().size() == 1 && expression.terms()[0].coefficient != 0) return expression;
  std::vector<Monomial> terms;
  std::map<std::vector<Factor>, std::size_t> places;
  for (const Monomial& term : expression.terms()) {
    const auto [place, is_new] = places.emplace(term.factors, terms.size());
    if (is_new) {
      terms.push_back(term);
    } else {
      terms[place->second].coefficient += term.coefficient;
    }
  }
  std::erase_if(terms, [](const Monomial& term) { return term.coefficient == 0; });
  return Signomial(std::move(terms));
}

Signomial Substitute(const Signomial& expression, std::string_view name,
                     const Signomial& replacement) {
  Signomial result;
  for (Monomial term : expression.terms()) {
    const auto factor = std::ranges::find(term.factors, name, &Factor::name);
    const double exponent = factor == term.factors.end() ? 0 : std::exchange(factor->exponent, 0);
    result += FromTerm(std::move(term)) * Pow(replacement, exponent);
  }
  return result;
}

std::string ToString(const Signomial& expression) {
  std::string text;
  for (const auto& [coefficient, factors] : expression.terms()) {
    if (coefficient < 0) {
      text += text.empty() ? "-" : " - ";
    } else if (!text.empty()) {
      text += " + ";
    }
    const bool bare = std::abs(coefficient) == 1 && !factors.empty();
    if (!bare) text += internal::ExactNumber(std::abs(coefficient));
    for (const char* joint = bare ? "" : "*"; const auto& [name, exponent] : factors) {
      text += std::exchange(joint, "*") + name;
      if (exponent != 1) text += "^" + internal::ExactNumber(exponent);
    }
  }
  return text.empty() ? "0" : text;
}

Constraint operator<=(Signomial lhs, Signomial rhs) {
  return {std::move(lhs), Relation::kAtMost, std::move(rhs)};
}
Constraint operator>=(Signomial lhs, Signomial rhs) {
  return {std::move(lhs), Relation::kAtLeast, std::move(rhs)};
}
Constraint operator==(Signomial lhs, Signomial rhs) {
  return {std::move(lhs), Relation::kEqual, std::move(rhs)};
}

}  // namespace gp
