#include "solver/internal/substitution.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <queue>
#include <ranges>
#include <utility>

#include "solver/internal/checkpoint.h"

namespace gp::internal {
namespace {

// An elimination may add this many entries to the terms. Beyond it, the denser rows cost more in
// each iteration than the lost variable saves.
constexpr double kMostFill = 40;
// No variable enters a definition by a larger factor, so rounding errors cannot grow along a chain.
constexpr double kMostGrowth = 16;

}  // namespace

Substitution::Substitution(SparseRows& terms, Vector& offsets, std::vector<int> equations,
                           int variables) {
  if (equations.empty()) return;
  original_ = std::exchange(terms, {});
  pivot_of_.assign(variables, -1);
  growth_.assign(variables, 1);
  uses_.resize(variables);
  for (const int j : original_.column) ++uses_[j];

  RowSum row(variables);
  std::ranges::stable_sort(equations, {}, [&](int k) { return original_.Length(k); });
  for (const int k : equations) Eliminate(k, offsets[k], row);
  Rewrite(terms, offsets, row);
}

// One row of Gaussian elimination.
void Substitution::Eliminate(int equation, double offset, RowSum& row) {
  // A pivot's row holds only the variables of later pivots, so the earliest goes first.
  std::priority_queue<int, std::vector<int>, std::greater<>> pending;
  const auto add = [&](const SparseRows& from, int index, double factor) {
    Checkpoint(from.Length(index));
    row.AddRow(from, index, factor);
    for (int p = from.start[index]; p < from.start[index + 1]; ++p) {
      if (pivot_of_[from.column[p]] >= 0) pending.push(pivot_of_[from.column[p]]);
    }
  };
  add(original_, equation, 1);
  std::vector<Power> multiples;
  while (!pending.empty()) {
    const int earlier = pending.top();
    pending.pop();
    const double multiple = row.Take(pivots_[earlier].variable);
    if (multiple == 0) continue;
    add(upper_, earlier, -multiple);
    offset -= multiple * pivots_[earlier].offset;
    multiples.push_back({earlier, multiple});
  }
  std::vector<Power> reduced;
  row.Drain([&](int j, double value) { reduced.push_back({j, value}); });

  const int chosen = ChoosePivot(reduced);
  if (chosen < 0) return;
  const auto [variable, entry] = reduced[chosen];
  for (const auto& [j, value] : reduced) {
    if (j == variable) continue;
    upper_.Add(j, value / entry);
    uses_[j] += uses_[variable] - 1;
    growth_[j] = std::max(growth_[j], growth_[variable] * std::abs(value / entry));
  }
  upper_.EndRow();
  for (const auto& [earlier, multiple] : multiples) lower_.Add(earlier, multiple);
  lower_.EndRow();
  pivot_of_[variable] = static_cast<int>(pivots_.size());
  pivots_.push_back({equation, variable, entry, offset / entry});
}

// Of the entries that are large enough to be stable, that of the rarest variable. -1 if none is
// worth it.
int Substitution::ChoosePivot(const std::vector<Power>& row) const {
  double largest = 0;
  for (const Power& power : row) largest = std::max(largest, std::abs(power.exponent));
  int best = -1;
  for (int i = 0; i < std::ssize(row); ++i) {
    const auto [j, entry] = row[i];
    if (growth_[j] * largest > kMostGrowth * std::abs(entry)) continue;
    if (static_cast<double>(std::ssize(row) - 2) * (uses_[j] - 1) > kMostFill) continue;
    if (best < 0 || uses_[j] < uses_[row[best].variable]) best = i;
  }
  return best;
}

void Substitution::Rewrite(SparseRows& terms, Vector& offsets, RowSum& row) const {
  // Each eliminated variable in those that stay, from the last pivot to the first.
  SparseRows definitions;
  Vector constants;
  const int last = static_cast<int>(pivots_.size()) - 1;
  const auto substitute = [&](const SparseRows& from, int index, double sign, double offset) {
    Checkpoint(from.Length(index));
    for (int p = from.start[index]; p < from.start[index + 1]; ++p) {
      const int pivot = pivot_of_[from.column[p]];
      if (pivot < 0) {
        row.Add(from.column[p], sign * from.value[p]);
      } else {
        row.AddRow(definitions, last - pivot, sign * from.value[p]);
        offset += from.value[p] * constants[last - pivot];
      }
    }
    return sign * offset;
  };
  for (int pivot = last; pivot >= 0; --pivot) {
    constants.push_back(substitute(upper_, pivot, -1, pivots_[pivot].offset));
    row.DrainInto(definitions);
  }

  std::vector<bool> used(original_.rows());
  for (const Pivot& pivot : pivots_) used[pivot.equation] = true;
  for (int k = 0; k < original_.rows(); ++k) {
    offsets[k] = used[k] ? 0 : substitute(original_, k, 1, offsets[k]);
    row.DrainInto(terms);
  }
}

void Substitution::Complete(Vector& y) const {
  for (int i = upper_.rows() - 1; i >= 0; --i) {
    y[pivots_[i].variable] = -pivots_[i].offset - upper_.RowDot(i, y);
  }
}

// With the equations as L U, this solves U' L' duals = -gradient in the pivots' columns.
void Substitution::CompleteDuals(Vector& term_duals) const {
  if (pivots_.empty()) return;
  Vector gradient(pivot_of_.size());
  original_.AddRows(1, term_duals, gradient);
  Vector combined(pivots_.size());
  for (int i = 0; i < upper_.rows(); ++i) {
    combined[i] = -gradient[pivots_[i].variable];
    upper_.AddRow(i, combined[i], gradient);
  }
  for (int i = lower_.rows() - 1; i >= 0; --i) {
    const double dual = combined[i] / pivots_[i].entry;
    term_duals[pivots_[i].equation] = dual;
    lower_.AddRow(i, -dual, combined);
  }
}

}  // namespace gp::internal
