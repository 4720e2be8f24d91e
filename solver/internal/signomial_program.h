#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "solver/internal/signed_log.h"
#include "solver/internal/sparse_rows.h"
#include "solver/program.h"

namespace gp::internal {

inline double LogValue(const Term& term, const Vector& log_x) {
  double value = term.log_coefficient;
  for (const auto& [variable, exponent] : term.powers) value += exponent * log_x[variable];
  return value;
}

inline double LogSum(const std::vector<Term>& terms, const Vector& log_x) {
  SignedLog sum;
  for (const Term& term : terms) sum += {1, LogValue(term, log_x)};
  return sum.log;
}

// plus - minus, which is an objective, or is <= 0 or = 0.
struct SignomialRow {
  std::vector<Term> plus, minus;
  bool equality = false;

  [[nodiscard]] SignedLog At(const Vector& log_x) const {
    return SignedLog{plus.empty() ? 0.0 : 1.0, LogSum(plus, log_x)} +
           SignedLog{minus.empty() ? 0.0 : -1.0, LogSum(minus, log_x)};
  }

  // The logarithm of the larger side.
  [[nodiscard]] double LogSize(const Vector& log_x) const {
    return std::fmax(LogSum(plus, log_x), LogSum(minus, log_x));
  }

  // The rest is for constraints.
  [[nodiscard]] bool IsImpossible() const {
    return plus.empty() ? equality && !minus.empty() : minus.empty();
  }
  [[nodiscard]] bool IsGeometric() const {
    return plus.empty() || (minus.size() == 1 && (!equality || plus.size() == 1));
  }
  [[nodiscard]] double Violation(const Vector& log_x) const {
    if (plus.empty()) return 0;
    const double excess = LogSum(plus, log_x) - LogSum(minus, log_x);
    return equality ? std::abs(excess) : std::fmax(excess, 0);
  }
};

// Row 0 is the objective. No constraint is impossible.
struct SignomialProgram {
  int variable_count = 0;
  std::vector<SignomialRow> rows;

  // The rise of the cost as a share of the objective's terms, which stay away from zero where the
  // cost does not.
  [[nodiscard]] double CostChange(const Vector& from, const Vector& to) const {
    return (rows[0].At(to) + -rows[0].At(from)).Over(rows[0].LogSize(from));
  }

  // Minimising -m is minimising 1 / m.
  [[nodiscard]] bool IsGeometric(int row) const {
    if (row > 0) return rows[row].IsGeometric();
    return rows[0].minus.empty() || (rows[0].plus.empty() && rows[0].minus.size() == 1);
  }
  [[nodiscard]] bool IsGeometric() const {
    return IsGeometric(0) &&
           std::all_of(rows.begin() + 1, rows.end(), std::mem_fn(&SignomialRow::IsGeometric));
  }
};

}  // namespace gp::internal
