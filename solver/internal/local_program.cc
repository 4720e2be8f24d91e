#include "solver/internal/local_program.h"

#include <algorithm>
#include <utility>

namespace gp::internal {
namespace {

Term Condense(const std::vector<Term>& terms, const Weigher& weigher) {
  if (terms.size() == 1) return terms[0];
  const Vector weights = weigher(terms);
  Term condensed;
  for (std::size_t k = 0; k < terms.size(); ++k) {
    if (weights[k] < 1e-18) continue;
    condensed.log_coefficient += weights[k] * (terms[k].log_coefficient - std::log(weights[k]));
    for (const auto& [variable, exponent] : terms[k].powers) {
      condensed.powers.push_back({variable, weights[k] * exponent});
    }
  }
  return condensed;
}

std::vector<Term> Divide(const std::vector<Term>& terms, const Term& divisor) {
  std::vector<Term> quotients(terms.size());
  for (std::size_t k = 0; k < terms.size(); ++k) {
    Term& quotient = quotients[k];
    quotient.log_coefficient = terms[k].log_coefficient - divisor.log_coefficient;
    quotient.powers.reserve(terms[k].powers.size() + divisor.powers.size());
    quotient.powers = terms[k].powers;
    for (const auto& [variable, exponent] : divisor.powers) {
      quotient.powers.push_back({variable, -exponent});
    }
  }
  return quotients;
}

void LocalizeObjective(const SignomialProgram& source, const Vector& log_x, const Weigher& weigher,
                       LocalProgram& local) {
  auto [plus, minus, equality] = source.rows[0];
  if (source.IsGeometric(0)) {
    local.program.objective = minus.empty() ? std::move(plus) : Divide({Term{}}, minus[0]);
    return;
  }
  // Both constants are positive, so the ratio reaches 0 only if the objective has no floor.
  const double log_plus = LogSum(plus, log_x), log_minus = LogSum(minus, log_x);
  const double log_size = std::max(log_plus, log_minus);
  constexpr double kLevel = 1.01;
  plus.push_back({log_size + std::log(kLevel - std::exp(log_plus - log_size))});
  minus.push_back({log_size + std::log(kLevel - std::exp(log_minus - log_size))});
  local.log_cost_unit = log_size + std::log(kLevel);
  local.program.objective = Divide(plus, Condense(minus, weigher));
}

}  // namespace

Vector Shares(const std::vector<Term>& terms, const Vector& log_x) {
  const double log_sum = LogSum(terms, log_x);
  Vector shares(terms.size());
  for (std::size_t k = 0; k < terms.size(); ++k) {
    shares[k] = std::exp(LogValue(terms[k], log_x) - log_sum);
  }
  return shares;
}

LocalProgram Localize(const SignomialProgram& source, const Vector& log_x, const Weigher& weigher,
                      const Vector& penalties, bool with_objective) {
  LocalProgram local{{source.variable_count}, std::vector<int>(source.rows.size())};
  Program& program = local.program;
  if (with_objective) LocalizeObjective(source, log_x, weigher, local);
  program.inequalities.reserve(source.rows.size());
  Term penalty;
  for (std::size_t i = 1; i < source.rows.size(); ++i) {
    const SignomialRow& row = source.rows[i];
    if (row.equality && row.IsGeometric()) {
      local.places[i] = static_cast<int>(program.equalities.size());
      program.equalities.push_back(row.plus.empty() ? Term{} : Divide(row.plus, row.minus[0])[0]);
      continue;
    }
    local.places[i] = static_cast<int>(program.inequalities.size());
    if (row.IsGeometric()) {
      program.inequalities.push_back(row.plus.empty() ? row.plus : Divide(row.plus, row.minus[0]));
      continue;
    }
    const int slack = penalties[i] > 0 ? program.variable_count++ : -1;
    const auto bound = [&](const std::vector<Term>& smaller, const std::vector<Term>& larger) {
      Term divisor = Condense(larger, weigher);
      if (slack >= 0) divisor.powers.push_back({slack, 1});
      program.inequalities.push_back(Divide(smaller, divisor));
    };
    bound(row.plus, row.minus);
    if (slack < 0) continue;
    penalty.powers.push_back({slack, penalties[i]});
    if (row.equality) {
      bound(row.minus, row.plus);
    } else {
      program.inequalities.push_back({Term{0, {{slack, -1}}}});
    }
  }
  if (!penalty.powers.empty()) {
    if (!program.objective.empty()) {
      const Term cost{0, {{program.variable_count++, 1}}};
      program.inequalities.push_back(Divide(program.objective, cost));
      penalty.powers.push_back(cost.powers[0]);
    }
    program.objective = {std::move(penalty)};
  }
  return local;
}

}  // namespace gp::internal
