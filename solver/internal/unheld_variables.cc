// Along such a direction d no term may grow against the larger side of its row. Each term so gives
// a condition a . d <= 0, and one that the cost is sensitive to gives a . d = 0. A linear program
// finds a d that meets them all. Two cheap steps come first, and in a sound model leave it nothing
// to do.
#include "solver/internal/unheld_variables.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "solver/internal/null_space.h"
#include "solver/internal/row_sum.h"

namespace gp::internal {
namespace {

// A term with a smaller sensitivity than this may be one that is vanishing: the default tolerance
// leaves those near 1e-8.
constexpr double kVanishing = 1e-6;
// Entries of d, which is at most 1, that are larger than the linear program's residue.
constexpr double kMoving = 1e-4;
// This keeps the work linear. What more sweeps would block is left to the linear program.
constexpr int kMostSweeps = 30;

class DirectionSearch {
 public:
  DirectionSearch(const SignomialProgram& program, const SignomialSummary& solved)
      : variables_(program.variable_count),
        difference_(variables_),
        can_move_(variables_, {true, true}) {
    const SignomialRow& objective = program.rows[0];
    const double log_cost = objective.LogSize(solved.log_x);
    for (const Term& term : objective.plus) {
      AddCondition(term, {}, LogValue(term, solved.log_x) - log_cost > std::log(kVanishing));
    }
    for (const Term& term : objective.minus) AddCondition({}, term, true);
    for (std::size_t row = 1; row < program.rows.size(); ++row) {
      AddConstraint(program.rows[row], solved.duals[row], solved.log_x);
    }
  }

  Vector Run(const std::vector<int>& integers, const Limits& limits) {
    for (const int j : integers) can_move_[j][0] = false;
    BlockBySigns();
    if (CountLoose() > 0) BlockByRank();
    if (CountLoose() > 0) BlockBySigns();
    return SolveForDirection(limits);
  }

 private:
  // The condition that `term` does not grow against `reference`.
  void AddCondition(const Term& term, const Term& reference, bool is_equality) {
    for (const auto& [j, exponent] : term.powers) difference_.Add(j, exponent);
    for (const auto& [j, exponent] : reference.powers) difference_.Add(j, -exponent);
    difference_.DrainInto(conditions_);
    is_equality_.push_back(is_equality);
  }

  // The terms of the smaller side may not grow against a reference term, and those of the larger
  // side may not shrink against it unless they are negligible already.
  void AddConstraint(const SignomialRow& row, double dual, const Vector& log_x) {
    if (row.plus.empty()) return;
    const auto log_value = [&](const Term& term) { return LogValue(term, log_x); };
    const std::vector<Term>& side = row.minus.size() == 1 ? row.minus : row.plus;
    const Term& reference = *std::ranges::max_element(side, {}, log_value);
    const double log_least = log_value(reference) + std::log(kVanishing);
    const double log_weight = row.equality ? 0 : std::log(std::abs(dual));
    const auto matters = [&](const Term& term) { return log_weight + log_value(term) > log_least; };
    for (const Term& term : row.plus) {
      if (&term != &reference) AddCondition(term, reference, matters(term));
    }
    for (const Term& term : row.minus) {
      if (&term == &reference) continue;
      if (row.equality) {
        AddCondition(term, reference, matters(term));
      } else if (log_value(term) > log_least) {
        AddCondition(reference, term, matters(term));
      }
    }
  }

  [[nodiscard]] bool IsLoose(int j) const { return can_move_[j][0] || can_move_[j][1]; }

  [[nodiscard]] std::ptrdiff_t CountLoose() const {
    return variables_ - std::ranges::count(can_move_, std::array{false, false});
  }

  // In sign * a . d <= 0, a variable can raise the sum only if another can lower it.
  void ApplyCondition(int row, double sign) {
    const int begin = conditions_.start[row], end = conditions_.start[row + 1];
    int lowering = -1;
    for (int p = begin; p < end; ++p) {
      if (!can_move_[conditions_.column[p]][sign * conditions_.value[p] < 0]) continue;
      if (lowering >= 0) return;
      lowering = p;
    }
    const auto block = [&](int p) {
      bool& can_raise = can_move_[conditions_.column[p]][sign * conditions_.value[p] > 0];
      newly_blocked_ |= can_raise;
      can_raise = false;
    };
    if (lowering >= 0) return block(lowering);
    for (int p = begin; p < end; ++p) block(p);
  }

  // Sweeps forward and backward in turn, so that a bound travels the length of a chain in one
  // sweep.
  void BlockBySigns() {
    std::vector<int> rows(conditions_.rows());
    std::iota(rows.begin(), rows.end(), 0);
    for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
      newly_blocked_ = false;
      for (const int row : rows) {
        ApplyCondition(row, 1);
        if (is_equality_[row]) ApplyCondition(row, -1);
      }
      if (!newly_blocked_) return;
      std::erase_if(rows, [&](int row) { return !HasLoose(row); });
      std::ranges::reverse(rows);
    }
  }

  [[nodiscard]] bool HasLoose(int row) const {
    const auto columns = conditions_.column.begin();
    return std::any_of(columns + conditions_.start[row], columns + conditions_.start[row + 1],
                       [&](int j) { return IsLoose(j); });
  }

  // The loose variables, and each variable's place among them or -1.
  [[nodiscard]] std::pair<std::vector<int>, std::vector<int>> NumberLoose() const {
    std::vector<int> loose, places(variables_, -1);
    for (int j = 0; j < variables_; ++j) {
      if (!IsLoose(j)) continue;
      places[j] = static_cast<int>(loose.size());
      loose.push_back(j);
    }
    return {loose, places};
  }

  // Blocks the variables that the equalities pin between them. If there are too many to tell, all
  // that are in an equality count as pinned, which can miss a direction but cannot make one up.
  void BlockByRank() {
    std::vector<int> involved, places(variables_, -1);
    SparseRows equalities;
    for (int row = 0; row < conditions_.rows(); ++row) {
      if (!is_equality_[row]) continue;
      for (int p = conditions_.start[row]; p < conditions_.start[row + 1]; ++p) {
        const int j = conditions_.column[p];
        if (!IsLoose(j)) continue;
        if (places[j] < 0) {
          places[j] = static_cast<int>(involved.size());
          involved.push_back(j);
        }
        equalities.Add(places[j], conditions_.value[p]);
      }
      equalities.EndRow();
    }
    const int count = static_cast<int>(involved.size());
    std::vector<Vector> basis;
    if (count <= kMostDenseColumns) basis = NullSpace(equalities, count);
    for (int i = 0; i < count; ++i) {
      const auto moves = [&](const Vector& null) { return null[i] != 0; };
      if (std::ranges::none_of(basis, moves)) can_move_[involved[i]] = {false, false};
    }
  }

  // In a geometric program's log x, monomials are linear. The objective rewards each inequality's
  // slack, and tilts each variable a little and differently, so that no direction is level.
  [[nodiscard]] Vector SolveForDirection(const Limits& limits) const {
    const auto [loose, places] = NumberLoose();
    Vector direction(variables_);
    if (loose.empty()) return direction;
    Program linear{.variable_count = static_cast<int>(loose.size()), .objective = {Term{}}};
    for (int i = 0; i < linear.variable_count; ++i) {
      linear.objective[0].powers.push_back({i, -0.01 * (2 + std::sin(i))});
      linear.inequalities.push_back({Term{can_move_[loose[i]][0] ? -1.0 : 0.0, {{i, -1}}}});
      linear.inequalities.push_back({Term{can_move_[loose[i]][1] ? -1.0 : 0.0, {{i, 1}}}});
    }
    for (int row = 0; row < conditions_.rows(); ++row) {
      Term term;
      for (int p = conditions_.start[row]; p < conditions_.start[row + 1]; ++p) {
        const int place = places[conditions_.column[p]];
        if (place >= 0) term.powers.push_back({place, conditions_.value[p]});
      }
      if (term.powers.empty()) continue;
      if (is_equality_[row]) {
        linear.equalities.push_back(std::move(term));
        continue;
      }
      std::vector<Power>& reward = linear.objective[0].powers;
      reward.insert(reward.end(), term.powers.begin(), term.powers.end());
      linear.inequalities.push_back({std::move(term)});
    }
    const Options remaining = limits.RemainingOptions();
    const Summary summary =
        gp::Solve(linear, {.max_seconds = remaining.max_seconds, .stop = remaining.stop});
    if (summary.status != Status::kOptimal) return direction;
    // A true direction is stopped only by the box.
    if (LargestMagnitude(summary.log_x) < 0.5) return direction;
    for (int i = 0; i < linear.variable_count; ++i) {
      if (std::abs(summary.log_x[i]) > kMoving) direction[loose[i]] = summary.log_x[i];
    }
    return direction;
  }

  int variables_;
  RowSum difference_;
  SparseRows conditions_;
  std::vector<bool> is_equality_;
  std::vector<std::array<bool, 2>> can_move_;  // Down and up.
  bool newly_blocked_ = false;
};

}  // namespace

Vector UnheldDirection(const SignomialProgram& program, const SignomialSummary& solved,
                       const std::vector<int>& integers, const Limits& limits) {
  return DirectionSearch(program, solved).Run(integers, limits);
}

}  // namespace gp::internal
