#include "solver/internal/term_sum.h"

#include <algorithm>
#include <map>
#include <utility>

#include "solver/internal/products.h"

namespace gp::internal {

TermSum ToTermSum(const SignomialRow& row) {
  TermSum sum;
  for (const Term& term : row.plus) sum.push_back({{1, term.log_coefficient}, term.powers});
  for (const Term& term : row.minus) sum.push_back({{-1, term.log_coefficient}, term.powers});
  return sum;
}

SignomialRow ToRow(const TermSum& sum, bool equality) {
  SignomialRow row{.equality = equality};
  for (const auto& [coefficient, powers] : sum) {
    (coefficient.sign > 0 ? row.plus : row.minus).push_back({coefficient.log, powers});
  }
  return row;
}

TermSum Negated(TermSum sum) {
  for (SignedTerm& term : sum) term.coefficient = -term.coefficient;
  return sum;
}

TermSum Merged(TermSum sum) {
  using Exponents = std::map<int, double>;
  std::map<Exponents, std::size_t> places;
  TermSum merged;
  for (SignedTerm& term : sum) {
    Exponents exponents;
    for (const auto& [variable, exponent] : term.powers) exponents[variable] += exponent;
    std::erase_if(exponents, [](const auto& entry) { return entry.second == 0; });
    term.powers.clear();
    for (const auto& [variable, exponent] : exponents) term.powers.push_back({variable, exponent});
    const auto [place, is_new] = places.emplace(std::move(exponents), merged.size());
    if (is_new) {
      merged.push_back(std::move(term));
    } else {
      merged[place->second].coefficient += term.coefficient;
    }
  }
  std::erase_if(merged, [](const SignedTerm& term) { return term.coefficient.sign == 0; });
  return merged;
}

TermSum Added(TermSum a, const TermSum& b) {
  a.insert(a.end(), b.begin(), b.end());
  return Merged(std::move(a));
}

TermSum Multiplied(const TermSum& a, const TermSum& b) {
  TermSum product;
  for (const SignedTerm& left : a) {
    for (const SignedTerm& right : b) {
      SignedTerm& term = product.emplace_back(left);
      term.coefficient = left.coefficient * right.coefficient;
      term.powers.insert(term.powers.end(), right.powers.begin(), right.powers.end());
    }
  }
  return Merged(std::move(product));
}

bool HasSign(const TermSum& sum, double sign) {
  return std::ranges::any_of(sum,
                             [&](const SignedTerm& term) { return term.coefficient.sign == sign; });
}

double SizeOf(const TermSum& sum) {
  std::size_t size = 0;
  for (const SignedTerm& term : sum) size += 1 + term.powers.size();
  return static_cast<double>(size);
}

}  // namespace gp::internal
