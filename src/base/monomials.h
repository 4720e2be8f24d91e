// Arithmetic on the terms of a geometric program.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "solver/program.h"

namespace quantplan {

using Posynomial = std::vector<gp::Term>;

inline gp::Term Number(double value) { return {std::log(value), {}}; }

// a * b^power
inline gp::Term Times(gp::Term a, const gp::Term& b, double power = 1) {
  a.log_coefficient += power * b.log_coefficient;
  for (const auto& [variable, exponent] : b.powers) {
    const auto same = std::ranges::find(a.powers, variable, &gp::Power::variable);
    if (same == a.powers.end()) {
      a.powers.push_back({variable, power * exponent});
    } else {
      same->exponent += power * exponent;
    }
  }
  std::erase_if(a.powers, [](const gp::Power& factor) { return factor.exponent == 0; });
  return a;
}

inline double LogValue(const gp::Term& term, const std::vector<double>& log_x) {
  double sum = term.log_coefficient;
  for (const auto& [variable, exponent] : term.powers) sum += exponent * log_x[variable];
  return sum;
}

}  // namespace quantplan
