#include "solver/internal/signomial_summary.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gp::internal {

SignomialSummary Translate(const SignomialProgram& source, const LocalProgram& local,
                           Summary summary) {
  SignomialSummary result{.status = summary.status,
                          .log_x = std::move(summary.log_x),
                          .duals = Vector(source.rows.size()),
                          .ray = std::move(summary.ray),
                          .iterations = summary.iterations};
  result.log_x.resize(source.variable_count);
  if (!result.ray.empty()) result.ray.resize(source.variable_count);
  const double unit = source.IsGeometric(0)
                          ? 1
                          : std::exp(local.log_cost_unit - source.rows[0].At(result.log_x).log);
  const auto key = [](const Conflict& c) { return std::pair(c.equality, c.index); };
  for (int i = 1; i < std::ssize(source.rows); ++i) {
    const SignomialRow& row = source.rows[i];
    const bool monomial_equality = row.equality && row.IsGeometric();
    const int place = local.places[i];
    double dual = (monomial_equality ? summary.equality_duals : summary.duals)[place];
    if (row.equality && !monomial_equality) dual -= summary.duals[place + 1];
    result.duals[i] = std::isfinite(unit) ? unit * dual : 0;
    for (const Conflict& conflict : std::ranges::equal_range(
             summary.conflicts, std::pair(monomial_equality, place), {}, key)) {
      result.conflicts.push_back({i, conflict.log_relaxation != 0});
    }
  }
  return result;
}

}  // namespace gp::internal
