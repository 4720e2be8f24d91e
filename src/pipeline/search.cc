// Brings the limits together. The error budget holds those on accuracy, and FileLimits those that
// only a written file can tell. If no plan meets them all, this finds the nearest values that one
// does.
#include "src/pipeline/search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "src/pipeline/error_budget.h"
#include "src/pipeline/file_limits.h"

namespace quantplan {
namespace {

constexpr int kMostAttempts = 4;  // Of the whole search, under ever lower caps on the file.
constexpr double kOvershoot = 4;  // Each lowers them by so much more, as a search is costly.

// To four digits, on the side that can be met.
double Loosened(Criterion criterion, double value) {
  if (value == 0) return 0;
  const double unit = std::pow(10, 3 - std::floor(std::log10(std::abs(value))));
  const bool at_least = criterion == Criterion::kSqnr || criterion == Criterion::kAgreement;
  return (at_least ? std::floor(value * unit) : std::ceil(value * unit)) / unit;
}

void Explain(BudgetOutcome& outcome) {
  Plan& plan = outcome.candidate.plan;
  outcome.planner->AddPrices(plan, outcome.binding);
  if (outcome.stretched) {
    plan.notes.emplace_back(
        "Unseen samples outgrew the calibration's ranges, so those were widened to match. More "
        "samples would give a better plan.");
  }
}

// For when the safest plan within the caps misses an accuracy limit. The refusal names those
// limits, and each limit on size without which they hold. But a cap is only an estimate of its
// limit. If the smallest plan without it does keep every limit once it is written, that plan is the
// answer.
Candidate RefuseForAccuracy(const Profile& profile, const Target& target, const Goal& goal,
                            const std::optional<CandidateBuilder>& builder, const Plan& safest,
                            FileLimits& limits) {
  Plan refusal{.target = target.name};
  for (const auto& [criterion, limit] : goal.accuracy) {
    const double loss = HeldLoss(criterion, profile.conversion, safest);
    if (loss > LossOf(criterion, limit))
      refusal.conflicts.push_back(
          {NameOf(criterion), limit, Loosened(criterion, InUsersUnits(criterion, loss))});
  }
  for (const auto& [size, asked] : SizeCaps(profile.structure, target, goal)) {
    Goal without = goal;
    without.sizes.erase(size);
    without.minimize = size;
    BudgetOutcome outcome = SearchErrorBudget(profile, target, without, builder);
    Candidate& other = outcome.candidate;
    const double needed = other.plan.totals.at(size);
    if (!outcome.holds || needed <= asked) continue;
    if (!IsEstimated(size, profile.structure)) {
      refusal.conflicts.push_back({LimitName(size), asked, needed});
      continue;
    }
    limits.Record(other);
    if (profile.structure.deployment && limits.Enforce(other.plan).empty()) {
      Explain(outcome);
      other.plan.prices.push_back({.name = LimitName(size), .size = size});
      limits.Restate(other.plan);
      return std::move(other);
    }
    refusal.conflicts.push_back(limits.ConflictWith(size, other.plan));
  }
  return {refusal};
}

Candidate SearchWithinLimits(const Profile& profile, const Target& target, const Goal& goal,
                             std::optional<CandidateBuilder> builder) {
  Plan refusal{.target = target.name, .conflicts = SizeConflicts(profile.structure, target, goal)};
  if (!refusal.feasible()) return {refusal};
  FileLimits limits(profile, target, goal, builder ? builder->inputs : nullptr,
                    builder ? builder->measurement : nullptr);
  refusal.conflicts = limits.Settle();
  if (!refusal.feasible()) return {refusal};
  // The caps were settled on another plan, so the chosen one's file may yet be a little over.
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    // They were settled without a refit, which changes how well the weights compress.
    if (builder && target.has_npu() && attempt + 1 == kMostAttempts) builder->refits = false;
    const Goal corrected = limits.Corrected();
    BudgetOutcome outcome = SearchErrorBudget(profile, target, corrected, builder);
    Candidate& candidate = outcome.candidate;
    if (!outcome.holds)
      return RefuseForAccuracy(profile, target, corrected, builder, candidate.plan, limits);
    limits.Record(candidate);
    refusal.conflicts = limits.Enforce(candidate.plan, std::pow(kOvershoot, attempt + 1));
    if (!refusal.feasible()) continue;
    Explain(outcome);
    limits.Restate(candidate.plan);
    return std::move(candidate);
  }
  return {refusal};
}

bool LacksOnlyTime(const Plan& plan) {
  return plan.conflicts.size() == 1 && plan.conflicts[0].limit == LimitName(kLatency);
}

// The written size, in the goal's objective, of the first plan that the search would propose.
double FirstWrittenSize(const Profile& profile, const Target& target, const Goal& goal,
                        const CandidateBuilder& builder) {
  if (!SizeConflicts(profile.structure, target, goal).empty()) return INFINITY;
  const double budget = goal.TightestBudget(profile.conversion);
  const std::optional<Plan> plan = Planner(profile, target, goal).Within(budget);
  if (!plan) return INFINITY;
  FileLimits objective(profile, target, goal, builder.inputs, builder.measurement);
  return objective.WrittenSize(goal.objective(), *plan);
}

bool LacksAccuracy(const Plan& plan, const Goal& goal) {
  return std::ranges::any_of(goal.accuracy, [&](const auto& limit) {
    return std::ranges::count(plan.conflicts, NameOf(limit.first), &Conflict::limit) > 0;
  });
}

// For a .tflite file whose activations may have several widths. The cost model leaves out some of
// what a change of width takes: its operators' bookkeeping, and the layers that Vela can then no
// longer run together. So a plan with every activation at the narrowest width may be smaller than
// the one that it takes for the smallest, and is tried too.
Candidate SearchMixedAndUniform(const Profile& profile, const Target& target, const Goal& goal,
                                const CandidateBuilder& builder) {
  std::array goals = {goal, goal};
  goals[1].activation_bits.resize(1);
  if (IsEstimated(goal.objective(), profile.structure) &&
      FirstWrittenSize(profile, target, goals[1], builder) <
          FirstWrittenSize(profile, target, goals[0], builder))
    std::swap(goals[0], goals[1]);
  Candidate first = SearchWithinLimits(profile, target, goals[0], builder);
  if (first.plan.feasible()) return first;
  Candidate second = SearchWithinLimits(profile, target, goals[1], builder);
  if (second.plan.feasible()) return second;

  // If the mixed plan kept the sizes and failed on accuracy, its refusal says the most. Otherwise
  // the uniform one's does. If they failed alike, each size gets the smaller of the two nearest
  // values.
  if (goals[0].activation_bits.size() == 1) std::swap(first, second);
  if (!LacksAccuracy(first.plan, goal)) std::swap(first, second);
  if (LacksAccuracy(first.plan, goal) != LacksAccuracy(second.plan, goal)) return first;
  for (const Size& size : AllSizes()) {
    const auto own =
        std::ranges::find(first.plan.conflicts, LimitName(size.name), &Conflict::limit);
    const auto other =
        std::ranges::find(second.plan.conflicts, LimitName(size.name), &Conflict::limit);
    if (own != first.plan.conflicts.end() && other != second.plan.conflicts.end())
      own->nearest = std::min(own->nearest, other->nearest);
  }
  return first;
}

}  // namespace

Candidate SearchPlans(const Profile& profile, const Target& target, const Goal& goal,
                      const std::optional<CandidateBuilder>& builder) {
  if (builder && profile.structure.deployment && goal.activation_bits.size() > 1)
    return SearchMixedAndUniform(profile, target, goal, *builder);
  Candidate placed = SearchWithinLimits(profile, target, goal, builder);
  if (!builder || !LacksOnlyTime(placed.plan) || !MayStayFloat(target, goal)) return placed;
  // Integers may be faster on this machine than the cost model believes.
  Goal on_integers = goal;
  on_integers.activation_bits = target.activations.default_bits;
  Candidate other = SearchWithinLimits(profile, target, on_integers, builder);
  const bool is_nearer = LacksOnlyTime(other.plan) && other.plan.conflicts[0].nearest_share <
                                                          placed.plan.conflicts[0].nearest_share;
  return other.plan.feasible() || is_nearer ? std::move(other) : std::move(placed);
}

}  // namespace quantplan
