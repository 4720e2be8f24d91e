#include "solver/internal/elastic.h"

#include <utility>

namespace gp::internal {
namespace {

// A row that moves has a dual of 1. Those below this are the interior point's residue.
constexpr double kConflictDual = 1e-6;

}  // namespace

ElasticProgram::ElasticProgram(const SignomialProgram& program, int rows)
    : program_(program), slacks_(rows) {
  Term cost;
  for (int row = 1; row < rows; ++row) {
    if (program.rows[row].plus.empty()) continue;
    // An equality may give way in either direction.
    const int directions = program.rows[row].equality ? 2 : 1;
    for (int direction = 0; direction < directions; ++direction) {
      const int slack = program_.variable_count++;
      slacks_[row].push_back({slack, direction == 0 ? 1.0 : -1.0});
      cost.powers.push_back({slack, 1});
      program_.rows.push_back({{Term{}}, {Term{0, {{slack, 1}}}}});
    }
    for (Term& term : program_.rows[row].minus) {
      term.powers.insert(term.powers.end(), slacks_[row].begin(), slacks_[row].end());
    }
  }
  program_.rows[0] = {.plus = {std::move(cost)}};
}

std::vector<SignomialSummary::ConflictingRow> ElasticProgram::Conflicts(
    const SignomialSummary& solved, double tolerance) const {
  std::vector<SignomialSummary::ConflictingRow> conflicts;
  for (int row = 1; row < std::ssize(slacks_); ++row) {
    const double dual = std::abs(solved.duals[row]);
    const double log_factor = LogValue({0, slacks_[row]}, solved.log_x);
    if (dual < kConflictDual) continue;
    conflicts.push_back({row, dual > 0.99 && std::abs(log_factor) > tolerance});
  }
  return conflicts;
}

}  // namespace gp::internal
