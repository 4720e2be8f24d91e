#include "solver/internal/integer_ranges.h"

namespace gp::internal {
namespace {

// Returns whether any variable is left in the terms.
bool PutIn(const std::vector<std::optional<double>>& log_values, std::vector<Term>& terms) {
  bool has_variables = false;
  for (Term& term : terms) {
    for (const auto& [variable, exponent] : term.powers) {
      term.log_coefficient += exponent * log_values[variable].value_or(0);
    }
    std::erase_if(term.powers, [&](const Power& p) { return log_values[p.variable].has_value(); });
    has_variables |= !term.powers.empty();
  }
  return has_variables;
}

}  // namespace

std::optional<SignomialProgram> Restrict(SignomialProgram program, const std::vector<int>& integers,
                                         const std::vector<IntegerRange>& ranges,
                                         double tolerance) {
  std::vector<std::optional<double>> log_values(program.variable_count);
  for (std::size_t i = 0; i < integers.size(); ++i) {
    if (ranges[i].IsFixed()) log_values[integers[i]] = std::log(ranges[i].lower);
  }
  for (std::size_t i = 0; i < program.rows.size(); ++i) {
    SignomialRow& row = program.rows[i];
    const bool plus_varies = PutIn(log_values, row.plus);
    const bool minus_varies = PutIn(log_values, row.minus);
    if (i == 0 || plus_varies || minus_varies) continue;
    if (row.Violation({}) > tolerance) return std::nullopt;
    row = {};
  }
  for (std::size_t i = 0; i < integers.size(); ++i) {
    if (ranges[i].IsFixed()) continue;
    const Term variable{0, {{integers[i], 1}}};
    program.rows.push_back({{Term{std::log(ranges[i].lower)}}, {variable}});
    if (std::isfinite(ranges[i].upper)) {
      program.rows.push_back({{variable}, {Term{std::log(ranges[i].upper)}}});
    }
  }
  return program;
}

}  // namespace gp::internal
