// The value and the derivatives of a term, whose symbols may be negative or zero.
//
// A symbol's slope is the cost's derivative by it, times its value. That is a sensitivity, and so
// stays within the range of a double. For a symbol that is zero it is the derivative itself, which
// the chain rule still needs: log(a) is zero at a = 1, and yet moves with a.
#pragma once

#include <cmath>
#include <vector>

#include "solver/internal/signed_log.h"
#include "solver/internal/sparse_rows.h"

namespace gp::internal {

inline SignedLog operator*(const SignedLog& a, const SignedLog& b) {
  if (a.sign == 0 || b.sign == 0) return {};
  return {a.sign * b.sign, a.log + b.log};
}

// A negative base with a fractional exponent counts as zero, which it is but for rounding.
inline SignedLog Raised(const SignedLog& base, double exponent) {
  if (exponent == 0) return {1, 0};
  if (base.sign > 0) return {1, exponent * base.log};
  if (base.sign < 0 && exponent == std::round(exponent)) {
    return {std::pow(-1.0, exponent), exponent * base.log};
  }
  return exponent > 0 ? SignedLog{} : SignedLog{1, INFINITY};
}

inline SignedLog ProductOf(const SparseRows& powers, int term,
                           const std::vector<SignedLog>& values) {
  SignedLog product{1, 0};
  for (int p = powers.start[term]; p < powers.start[term + 1]; ++p) {
    product = product * Raised(values[powers.column[p]], powers.value[p]);
  }
  return product;
}

inline SignedLog DerivativeOf(double slope, const SignedLog& value) {
  if (value.sign == 0) return SignedLog::Of(slope);
  return SignedLog::Of(slope) * Raised(value, -1);
}

// Adds the slopes that a term's symbols get from `weight` times their product.
inline void AddSlopes(SignedLog weight, const SparseRows& powers, int term,
                      const std::vector<SignedLog>& values, Vector& slopes) {
  int zero = -1;
  for (int p = powers.start[term]; p < powers.start[term + 1]; ++p) {
    const SignedLog& value = values[powers.column[p]];
    if (value.sign != 0) {
      weight = weight * Raised(value, powers.value[p]);
    } else if (zero < 0 && powers.value[p] == 1) {
      zero = powers.column[p];
    } else {
      return;  // The product vanishes to a higher order, or has no derivative.
    }
  }
  if (zero >= 0) {
    slopes[zero] += weight.Value();
  } else {
    powers.AddRow(term, weight.Value(), slopes);
  }
}

}  // namespace gp::internal
