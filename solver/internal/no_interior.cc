// Rows leave no interior where their gradients cancel with positive weights. Two cheap signs point
// to such rows: duals that have grown large, and a dependence among the gradients of tight rows.
// Only then is a second program solved, which asks how far all the suspects can be tightened
// together.
#include "solver/internal/no_interior.h"

#include <algorithm>
#include <set>
#include <utility>

#include "solver/internal/null_space.h"
#include "solver/internal/row_sum.h"

namespace gp::internal {
namespace {

// Where two rows touch, their duals are about the cost's slope over the root of the tolerance. That
// is 1e4 by default, and sound models seldom pass 10.
constexpr double kSuspectDual = 30;
// The least slack of a row that is not tight, as a multiple of the tolerance.
constexpr double kTightSlack = 100;
// The share of the largest dual that marks a row as one of the same group.
constexpr double kGroupShare = 1e-3;

bool IsInequality(const SignomialRow& row) { return !row.equality && !row.plus.empty(); }

// Adds the gradient of log(plus / minus).
void AddGradient(const SignomialRow& row, const Vector& log_x, RowSum& gradient) {
  for (const auto& [terms, sign] : {std::pair(&row.plus, 1), std::pair(&row.minus, -1)}) {
    const double log_sum = LogSum(*terms, log_x);
    for (const Term& term : *terms) {
      const double share = std::exp(LogValue(term, log_x) - log_sum);
      for (const auto& [j, exponent] : term.powers) gradient.Add(j, sign * share * exponent);
    }
  }
}

// For two rows whose gradients cancel: whether they are a <= b and b <= a.
bool AreMirrored(const SignomialRow& a, const SignomialRow& b) {
  return a.plus.size() == b.minus.size() && a.minus.size() == b.plus.size();
}

void AddRowsWithLargeDuals(const SignomialProgram& program, const Vector& duals,
                           std::set<int>& suspects) {
  const double largest = LargestMagnitude(duals);
  if (largest < kSuspectDual) return;
  for (int row = 1; row < std::ssize(program.rows); ++row) {
    if (IsInequality(program.rows[row]) && duals[row] > kGroupShare * largest) suspects.insert(row);
  }
}

void AddDependentRows(const SignomialProgram& program, const Vector& log_x, double tolerance,
                      std::set<int>& suspects) {
  std::vector<int> tight;
  for (int i = 1; i < std::ssize(program.rows); ++i) {
    const SignomialRow& row = program.rows[i];
    if (row.plus.empty()) continue;
    if (LogSum(row.minus, log_x) - LogSum(row.plus, log_x) > kTightSlack * tolerance) continue;
    if (std::ssize(tight) == kMostDenseColumns) return;
    tight.push_back(i);
  }
  SparseRows gradients;
  RowSum gradient(program.variable_count);
  for (const int row : tight) {
    AddGradient(program.rows[row], log_x, gradient);
    gradient.DrainInto(gradients);
  }
  const SparseRows by_variable = gradients.Transposed(program.variable_count);
  for (const Vector& weights : NullSpace(by_variable, gradients.rows())) {
    std::vector<int> rows;
    std::set<bool> signs;
    for (std::size_t i = 0; i < tight.size(); ++i) {
      if (weights[i] == 0 || program.rows[tight[i]].equality) continue;
      rows.push_back(tight[i]);
      signs.insert(weights[i] > 0);
    }
    const bool is_pair =
        rows.size() == 2 && std::ranges::count(weights, 0.0) + 2 == std::ssize(weights);
    if (is_pair && AreMirrored(program.rows[rows[0]], program.rows[rows[1]])) continue;
    if (signs.size() == 1) suspects.insert(rows.begin(), rows.end());
  }
}

// Minimises s, with each suspect's larger side times s, and s >= 1/e. The suspects come first.
SignomialProgram MarginProgram(const SignomialProgram& program, const std::set<int>& suspects) {
  const Term margin{0, {{program.variable_count, 1}}};
  SignomialProgram result{program.variable_count + 1, {{.plus = {margin}}}};
  for (const int row : suspects) {
    for (Term& term : result.rows.emplace_back(program.rows[row]).minus) {
      term.powers.push_back(margin.powers[0]);
    }
  }
  result.rows.push_back({{Term{-1}}, {margin}});
  for (const SignomialRow& row : program.rows) {
    if (row.equality) result.rows.push_back(row);
  }
  return result;
}

}  // namespace

std::vector<int> RowsWithoutInterior(const SignomialProgram& program,
                                     const SignomialSummary& solved, const Limits& limits) {
  Options options = limits.RemainingOptions();
  options.starts = 1;
  std::set<int> suspects;
  AddRowsWithLargeDuals(program, solved.duals, suspects);
  AddDependentRows(program, solved.log_x, options.tolerance, suspects);
  if (suspects.empty()) return {};

  Vector log_start = solved.log_x;
  log_start.push_back(0);
  const SignomialSummary margin =
      SignomialSolver().Solve(MarginProgram(program, suspects), log_start, Limits(options));
  const bool has_answer = margin.status == Status::kOptimal || margin.status == Status::kLocal;
  if (!has_answer || margin.log_x.back() < -10 * options.tolerance) return {};
  std::vector<int> rows;
  for (int place = 1; const int row : suspects) {
    if (margin.duals[place] > kGroupShare / static_cast<double>(suspects.size()))
      rows.push_back(row);
    ++place;
  }
  return rows;
}

}  // namespace gp::internal
