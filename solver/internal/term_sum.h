// Sums of signed terms in numbered positive variables, with the constants put in.
#pragma once

#include <vector>

#include "solver/internal/signomial_program.h"

namespace gp::internal {

struct SignedTerm {
  SignedLog coefficient;
  std::vector<Power> powers;
};
using TermSum = std::vector<SignedTerm>;

[[nodiscard]] TermSum ToTermSum(const SignomialRow& row);
[[nodiscard]] SignomialRow ToRow(const TermSum& sum, bool equality);

[[nodiscard]] TermSum Negated(TermSum sum);
// The results of these three have their like terms merged.
[[nodiscard]] TermSum Merged(TermSum sum);
[[nodiscard]] TermSum Added(TermSum a, const TermSum& b);
[[nodiscard]] TermSum Multiplied(const TermSum& a, const TermSum& b);

[[nodiscard]] bool HasSign(const TermSum& sum, double sign);
// The number of terms and factors.
[[nodiscard]] double SizeOf(const TermSum& sum);

}  // namespace gp::internal
