// What each limit costs: its elasticity in the continuous program, the next step in whole widths,
// and what planning again with a little more of it gives. Time has no place in that program, so its
// elasticities are slopes between two plans.
#include <algorithm>
#include <cmath>

#include "src/plan/continuous.h"
#include "src/plan/planner.h"

namespace quantplan {
namespace {

constexpr double kSecantStep = 1.1;  // The second of those plans has this much more of the limit.

// The frontier of whole widths is a staircase. A slope over much less than this is mostly zero or
// one jump, and over much more it is no longer the price of a small change.
constexpr double kSlopeStep = 0.05;

NextStep Describe(const Profile& profile, const Plan& plan, const AllocationProblem& problem,
                  const Choice& next, Resource loosened) {
  NextStep step{problem.Value(loosened, next),
                problem.Value(plan.objective, next) / plan.totals.at(plan.objective) - 1};
  for (const auto& [id, format] : problem.AllocationOf(next)) {
    if (format == plan[id].format) continue;
    step.changes.push_back(
        {profile.structure.NameOf(id), plan[id].format.bits, format.bits,
         (ErrorOf(profile, id, format) - plan[id].error) / std::max(plan.error(), 1e-300)});
    if (!profile.structure.is_gguf()) continue;
    step.changes.back().from_type = TypeName(plan[id].format);
    step.changes.back().to_type = TypeName(format);
  }
  std::ranges::stable_sort(step.changes, {}, &NextStep::Change::error_change);
  return step;
}

}  // namespace

AllocationProblem Planner::ProblemAround(const Plan& plan) const {
  AllowedByTensor allowed = placer_ ? placer_->Place(plan.allocation()) : allowed_;
  for (auto& [id, own] : allowed) {
    if (plan[id].reason == Reason::kRaised) own.defaults = {plan[id].format};
  }
  return MakeProblem(profile_, target_, allowed, Reserve::kWithout, converters_.error);
}

Amounts Planner::CapsAround(const Plan& plan) const {
  Amounts caps = placer_ ? placer_->caps() : caps_;
  if (goal_.LimitsAccuracy() && plan.objective != kError) caps[kError] = plan.error();
  return caps;
}

void Planner::Relax(Plan& plan) const {
  Amounts caps = CapsAround(plan);
  caps.erase(kLatency);
  const auto relaxed =
      SolveContinuous(profile_, target_, ProblemAround(plan), ObjectiveOfWidths(), caps);
  if (!relaxed) return;
  plan.program = relaxed->program;
  if (plan.objective != kLatency) plan.elasticities = relaxed->elasticities;
}

void Planner::AddSlopes(Plan& plan, Criterion binding) const {
  const double now = plan.totals.at(plan.objective);
  if (!(now > 0)) return;
  const auto slope = [&](const Planner& planner, double budget, double limit,
                         double growth) -> std::optional<Slope> {
    const std::optional<Plan> next = planner.Propose(budget, &plan);
    if (!next) return std::nullopt;
    return Slope{limit, growth, next->totals.at(plan.objective) / now - 1};
  };
  for (Price& price : plan.prices) {
    Goal looser = goal_;
    if (price.size) {
      const double limit = std::ceil(price.limit * (1 + kSlopeStep));
      looser.sizes[*price.size] = {limit};
      if (price.size == kFileSize) looser.max_bits_per_weight.reset();
      if (price.limit > 0) {
        price.slope =
            slope(Planner(profile_, target_, looser), plan.budget, limit, limit / price.limit - 1);
      }
      continue;
    }
    const Criterion criterion = price.criterion;
    const double limit = InUsersUnits(criterion, LossOf(criterion, price.limit) * (1 + kSlopeStep));
    looser.accuracy[criterion] = limit;
    // A budget that measurements have corrected is taken to follow the limit that set it.
    double budget = looser.TightestBudget(profile_.conversion);
    if (plan.measured) {
      const double power = criterion == binding ? ErrorPower(criterion) : 0;
      budget = plan.budget * std::pow(1 + kSlopeStep, power);
    }
    price.slope = slope(*this, std::max(budget, plan.budget), limit, kSlopeStep);
  }
  if (plan.converters.empty()) return;
  Goal looser = goal_;
  looser.max_adc_bits = plan.adc_limit * (1 + kSlopeStep);
  plan.adc_slope =
      slope(Planner(profile_, target_, looser), plan.budget, *looser.max_adc_bits, kSlopeStep);
}

void Planner::AddPrices(Plan& plan, Criterion binding) const {
  const Resource objective = plan.objective;
  const Amounts caps = CapsAround(plan);
  const AllocationProblem problem = ProblemAround(plan);
  const bool raised = plan.HasRaisedTensors();
  if (raised) Relax(plan);

  // The next step is the least of the loosened resource that a better objective needs.
  const auto add = [&](Price price, Resource loosened) -> Price& {
    const bool about_time = objective == kLatency || loosened == kLatency;
    const AllocationProblem& free = about_time ? placer_->problem() : problem;
    const auto best = [&](Resource wanted, const Amounts& limits) {
      return Best(free, wanted, limits, {}, discrete::Patience::kQuick);
    };
    const double now = plan.totals.at(objective);
    const bool can_improve = loosened != objective && now > 0 && !(raised && loosened == kError);
    if (about_time && can_improve) {
      Amounts looser = caps;
      looser[loosened] = kSecantStep * (loosened == kError ? plan.error() : price.limit);
      if (const auto found = best(objective, looser))
        plan.elasticities[loosened] =
            std::log(std::max(free.Value(objective, found->choice) / now, 1e-9)) /
            std::log(kSecantStep);
    }
    if (plan.elasticities[loosened] < -kLeastElasticity)
      price.elasticity = plan.elasticities[loosened];
    Amounts better = caps;
    if (!about_time) better.erase(kLatency);  // The placement holds it.
    better.erase(loosened);
    // Beyond the gap, so that the step really needs a looser limit.
    better[objective] = now * (1 - plan.gap) - (objective == kError ? 1e-6 * now : 1);
    if (const auto next = can_improve ? best(loosened, better) : std::nullopt)
      price.next = Describe(profile_, plan, free, next->choice, loosened);
    return plan.prices.emplace_back(std::move(price));
  };
  if (!problem.pairings.empty() && objective != kLatency) {
    AllocationProblem unpaired = problem;
    unpaired.pairings.clear();
    if (const auto found = Best(unpaired, objective, caps, {}, discrete::Patience::kQuick)) {
      plan.pairing_cost =
          std::max(0.0, 1 - problem.Value(objective, found->choice) / plan.totals.at(objective));
    }
  }
  for (const Size& size : AllSizes()) {
    if (caps.contains(size.name))
      add({.name = LimitName(size.name), .size = size.name, .limit = caps.at(size.name)},
          size.name);
  }
  for (const auto& [criterion, limit] : goal_.accuracy) {
    Price price{.name = NameOf(criterion), .criterion = criterion, .limit = limit};
    if (criterion != binding) {
      plan.prices.push_back(price);
      continue;
    }
    Price& added = add(price, kError);
    added.elasticity *= ErrorPower(criterion);
    if (!added.next) continue;
    const double growth = std::pow(added.next->limit / plan.error(), 1 / ErrorPower(criterion));
    added.next->limit = InUsersUnits(criterion, LossOf(criterion, limit) * growth);
  }
  AddSlopes(plan, binding);
}

}  // namespace quantplan
