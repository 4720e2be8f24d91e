#include "solver/internal/atoms.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "solver/internal/functions.h"
#include "solver/internal/products.h"
#include "solver/internal/text.h"

namespace gp::internal {
namespace {

// The limits that reading puts on the same things.
constexpr double kLargestExponent = 1e6;
constexpr int kLargestExpandedPower = 64;
constexpr double kRewritingAllowance = 1e6;
// A term is copied a few times on its way through a formula.
constexpr double kRewritingPerEntry = 20;

using Parts = std::vector<Atom::Part>;

Parts NegatedParts(Parts parts) {
  for (Atom::Part& part : parts) part.sum = Negated(std::move(part.sum));
  return parts;
}

TermSum NegativeTerms(TermSum sum) {
  std::erase_if(sum, [](const SignedTerm& term) { return term.coefficient.sign > 0; });
  return sum;
}

class AtomRewriter {
 public:
  explicit AtomRewriter(const IndexedModel& model)
      : model_(model),
        variables_(static_cast<int>(model.variables.size())),
        budget_(kRewritingAllowance +
                kRewritingPerEntry * static_cast<double>(model.coefficients.size() +
                                                         model.variable_powers.column.size())) {}

  AtomForm Run(std::vector<SignomialRow> rows) {
    for (const auto& [formula, first_row, end_row] : model_.compounds) {
      Parts parts;
      for (int row = first_row; row < end_row; ++row) {
        parts.push_back({Rewrite(rows[row], Place::kArgument), row - first_row});
      }
      AddCompound(formula->function, std::move(parts));
    }
    rows.resize(model_.rows());
    for (SignomialRow& row : rows) {
      if (HasCompound(row.plus) || HasCompound(row.minus))
        row = ToRow(Rewrite(row, Place::kRow), row.equality);
    }
    form_.rows = std::move(rows);
    return std::move(form_);
  }

 private:
  enum class Place { kRow, kArgument };

  // A compound is this sum to the power of its exponent.
  struct Base {
    TermSum sum;
    std::optional<int> atom;  // That of the sum, once a power needs it.
    // For a maximum that is never negative, such as abs(x - y): its parts before any shift.
    Parts nonnegative_parts;
  };

  [[noreturn]] void Fail(int compound, const std::string& message) const {
    throw InputError(Quoted(model_.compounds[compound].formula->text) + " " + message);
  }

  void Spend(double work, int compound) {
    budget_ -= work;
    if (budget_ < 0) Fail(compound, "multiplies out to too many terms");
  }

  [[nodiscard]] std::ptrdiff_t CountCompounds(const std::vector<Power>& powers) const {
    return std::ranges::count_if(powers, [&](const Power& p) { return p.variable >= variables_; });
  }

  [[nodiscard]] bool HasCompound(const std::vector<Term>& terms) const {
    return std::ranges::any_of(terms, [&](const Term& t) { return CountCompounds(t.powers) > 0; });
  }

  [[nodiscard]] TermSum AtomPower(int atom, double exponent) const {
    return {{{1, 0}, {{variables_ + atom, exponent}}}};
  }

  int AddAtom(Atom::Kind kind, int compound, Parts parts) {
    form_.atoms.push_back({kind, compound, std::move(parts)});
    return static_cast<int>(form_.atoms.size()) - 1;
  }

  TermSum Multiply(const TermSum& a, const TermSum& b, int compound) {
    Spend(SizeOf(a) * static_cast<double>(b.size()) + SizeOf(b) * static_cast<double>(a.size()),
          compound);
    return Multiplied(a, b);
  }

  // Single terms are gathered first, so that a long product is merged once.
  TermSum Rewrite(const SignomialRow& row, Place place) {
    TermSum result;
    for (const SignedTerm& written : ToTermSum(row)) {
      const bool alone = place == Place::kRow && CountCompounds(written.powers) == 1;
      SignedTerm gathered{written.coefficient};
      std::vector<std::pair<TermSum, int>> sums;
      for (const Power& power : written.powers) {
        const int compound = power.variable - variables_;
        if (compound < 0) {
          gathered.powers.push_back(power);
          continue;
        }
        TermSum factor = Raise(compound, power.exponent, alone);
        Spend(SizeOf(factor), compound);
        if (factor.size() != 1) {
          sums.emplace_back(std::move(factor), compound);
          continue;
        }
        gathered.coefficient = gathered.coefficient * factor[0].coefficient;
        gathered.powers.insert(gathered.powers.end(), factor[0].powers.begin(),
                               factor[0].powers.end());
      }
      TermSum product = {std::move(gathered)};
      for (const auto& [sum, compound] : sums) product = Multiply(product, sum, compound);
      result.insert(result.end(), product.begin(), product.end());
    }
    return Merged(std::move(result));
  }

  void AddCompound(const std::string& function, Parts parts) {
    Base base;
    double exponent = 1;
    if (function == "abs") parts.push_back({Negated(parts[0].sum), 1});
    const auto is_nonnegative = [](const Atom::Part& part) { return !HasSign(part.sum, -1); };
    const auto is_zero = [](const Atom::Part& part) { return part.sum.empty(); };
    if (function == "pow") {
      exponent = WithoutRoundingError(ToRow(parts[1].sum, false).At({}).Value());
      base.sum = std::move(parts[0].sum);
    } else if (function == "min") {
      base.sum = Negated(Maximum(NegatedParts(std::move(parts))));
    } else {
      base.sum = Maximum(parts);
      const bool never_negative = function == "abs" || std::ranges::any_of(parts, is_nonnegative);
      std::erase_if(parts, is_zero);
      if (never_negative) base.nonnegative_parts = std::move(parts);
    }
    bases_.push_back(std::move(base));
    form_.exponents.push_back(exponent);
  }

  // Of the compound that is being added.
  TermSum Maximum(Parts parts) {
    const int compound = static_cast<int>(bases_.size());
    const auto can_be_positive = [](const Atom::Part& part) { return HasSign(part.sum, 1); };
    if (parts.size() == 1) return parts[0].sum;
    if (std::ranges::none_of(parts, can_be_positive)) {
      if (std::ranges::any_of(parts, &TermSum::empty, &Atom::Part::sum)) return {};
      return Negated(AtomPower(AddAtom(Atom::kMin, compound, NegatedParts(std::move(parts))), 1));
    }
    // max(a, b) = max(a + s, b + s) - s. The shift s that cancels the negative terms of one part
    // makes that part positive, and so the maximum too.
    std::optional<TermSum> unshift;
    for (const Atom::Part& part : parts) {
      if (!can_be_positive(part)) continue;
      TermSum negative = NegativeTerms(part.sum);
      if (!unshift || negative.size() < unshift->size()) unshift = std::move(negative);
    }
    Spend(SizeOf(*unshift) * static_cast<double>(parts.size()), compound);
    for (Atom::Part& part : parts) part.sum = Added(std::move(part.sum), Negated(*unshift));
    std::erase_if(parts, std::not_fn(can_be_positive));
    if (parts.size() == 1) return Added(parts[0].sum, *unshift);
    return Added(AtomPower(AddAtom(Atom::kMax, compound, std::move(parts)), 1), *unshift);
  }

  // The compound is `alone` if no other shares its term or holds it as an argument.
  TermSum Raise(int compound, double power, bool alone) {
    const double exponent = WithoutRoundingError(form_.exponents[compound] * power);
    if (!(std::abs(exponent) <= kLargestExponent)) Fail(compound, "has an exponent beyond 1e6");
    Base& base = bases_[compound];
    const bool whole = exponent == std::round(exponent);
    if (exponent == 0) return {{{1, 0}}};
    if (base.sum.empty()) {
      if (exponent < 0) Fail(compound, "divides by zero");
      return {};
    }
    if (HasSign(base.sum, 1) && HasSign(base.sum, -1)) return RaiseMixed(compound, exponent, alone);

    const SignedLog sign{base.sum[0].coefficient.sign, 0};
    if (sign.sign < 0 && !whole) Fail(compound, "takes a fractional power of a negative number");
    if (base.sum.size() == 1) {
      SignedTerm term{Raised(base.sum[0].coefficient, exponent), base.sum[0].powers};
      for (Power& factor : term.powers) {
        factor.exponent *= exponent;
        if (std::abs(factor.exponent) > kLargestExponent)
          Fail(compound, "has an exponent beyond 1e6");
      }
      if (!std::isfinite(term.coefficient.log)) Fail(compound, "is out of range");
      return {term};
    }
    if (!base.atom) {
      base.atom = AddAtom(Atom::kSum, compound, {{sign.sign > 0 ? base.sum : Negated(base.sum)}});
    }
    TermSum result = AtomPower(*base.atom, exponent);
    result[0].coefficient = Raised(sign, exponent);
    return result;
  }

  // For a base with terms of both signs.
  TermSum RaiseMixed(int compound, double exponent, bool alone) {
    Base& base = bases_[compound];
    const bool whole = exponent == std::round(exponent);
    // A shifted maximum can be zero without a helper going to 0, so it solves faster. But powers
    // and products of it have terms that fall as it grows, and those cannot be bounded.
    if (!base.nonnegative_parts.empty() && !(alone && exponent == 1)) {
      if (!base.atom) base.atom = AddAtom(Atom::kMax, compound, base.nonnegative_parts);
      return AtomPower(*base.atom, exponent);
    }
    if (whole && exponent > 0 && exponent <= kLargestExpandedPower) {
      TermSum power = base.sum;
      for (int done = 1; done < exponent; ++done) power = Multiply(power, base.sum, compound);
      return power;
    }
    if (!base.atom) base.atom = AddAtom(Atom::kSum, compound, {{base.sum}});
    Atom::Domain& domain = form_.atoms[*base.atom].domain;
    // One root of the sum is enough to make its negative values meaningless.
    if (domain != Atom::kRoot) domain = whole ? Atom::kAssumedPositive : Atom::kRoot;
    return AtomPower(*base.atom, exponent);
  }

  const IndexedModel& model_;
  int variables_;
  double budget_;
  std::vector<Base> bases_;  // By compound.
  AtomForm form_;
};

}  // namespace

AtomForm RewriteInAtoms(const IndexedModel& model, std::vector<SignomialRow> rows) {
  return AtomRewriter(model).Run(std::move(rows));
}

}  // namespace gp::internal
