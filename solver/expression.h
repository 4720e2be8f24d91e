// Sums of products of named symbols. A symbol is a positive variable unless a Model gives it a
// value. Operators multiply out brackets but never merge terms, so that each term can be told its
// own sensitivity. They throw std::invalid_argument where the result is not a signomial, or where a
// number leaves the range of a double.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gp {

struct Factor {
  std::string name;
  double exponent = 1;

  friend auto operator<=>(const Factor&, const Factor&) = default;
};

struct Monomial {
  double coefficient = 1;
  std::vector<Factor> factors;
};

// A posynomial is a signomial with positive coefficients, and a monomial one with a single term.
class Signomial {
 public:
  // Zero, which has no terms.
  Signomial() = default;
  Signomial(double number);
  // Sorts each term's factors by name, and merges those of the same name.
  explicit Signomial(std::vector<Monomial> terms);

  [[nodiscard]] const std::vector<Monomial>& terms() const { return terms_; }
  [[nodiscard]] bool IsPosynomial() const;
  [[nodiscard]] bool IsMonomial() const { return terms_.size() == 1 && IsPosynomial(); }

  Signomial& operator+=(const Signomial& other);
  Signomial& operator+=(Signomial&& other);
  Signomial& operator-=(const Signomial& other);
  Signomial& operator*=(const Signomial& other);

 private:
  std::vector<Monomial> terms_;
};

[[nodiscard]] Signomial Variable(std::string name);
// name[0], name[1], ...
[[nodiscard]] std::vector<Signomial> VectorVariable(const std::string& name, int size);

[[nodiscard]] Signomial operator+(Signomial a, const Signomial& b);
[[nodiscard]] Signomial operator-(Signomial a, const Signomial& b);
[[nodiscard]] Signomial operator-(const Signomial& a);
[[nodiscard]] Signomial operator*(const Signomial& a, const Signomial& b);
// The divisor must simplify to one term.
[[nodiscard]] Signomial operator/(const Signomial& a, const Signomial& b);
// One term takes any exponent. A sum takes a whole one from 0 to 64, and comes back simplified.
[[nodiscard]] Signomial Pow(const Signomial& base, double exponent);

[[nodiscard]] Signomial Sum(std::span<const Signomial> parts);
[[nodiscard]] Signomial Product(std::span<const Signomial> parts);

// Merges like terms, each at the place of its first, and drops those that cancel.
[[nodiscard]] Signomial Simplify(const Signomial& expression);
[[nodiscard]] Signomial Substitute(const Signomial& expression, std::string_view name,
                                   const Signomial& replacement);
// In the text form, with every digit.
[[nodiscard]] std::string ToString(const Signomial& expression);

enum class Relation { kAtMost, kAtLeast, kEqual };

struct Constraint {
  Signomial lhs;
  Relation relation = Relation::kAtMost;
  Signomial rhs;
  std::string name;
};

[[nodiscard]] Constraint operator<=(Signomial lhs, Signomial rhs);
[[nodiscard]] Constraint operator>=(Signomial lhs, Signomial rhs);
[[nodiscard]] Constraint operator==(Signomial lhs, Signomial rhs);

}  // namespace gp
