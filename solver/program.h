// A geometric program in standard form, over variables x > 0 numbered from 0:
//
//   minimize f_0(x)  subject to  f_i(x) <= 1,  m_j(x) = 1,
//
// where each f is a sum of terms and each m is one term.
#pragma once

#include <vector>

namespace gp {

struct Power {
  int variable = 0;
  double exponent = 0;
};

// exp(log_coefficient) * product of x[variable]^exponent. The logarithm keeps coefficients such
// as 2^(-budget) representable.
struct Term {
  double log_coefficient = 0;
  std::vector<Power> powers;
};

struct Program {
  int variable_count = 0;
  std::vector<Term> objective;
  std::vector<std::vector<Term>> inequalities;
  std::vector<Term> equalities;
};

}  // namespace gp
