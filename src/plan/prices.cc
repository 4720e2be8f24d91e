// What each limit costs: its elasticity in the continuous program, and the next step in whole
// widths. Time has no place in that program, so its elasticities are slopes between two plans.
#include <algorithm>
#include <cmath>

#include "src/plan/continuous.h"
#include "src/plan/planner.h"

namespace quantplan {
namespace {

constexpr double kSecantStep = 1.1;  // The second of those plans has this much more of the limit.

NextStep Describe(const Profile& profile, const Plan& plan, const AllocationProblem& problem,
                  const Choice& next, Resource loosened) {
  NextStep step{problem.Value(loosened, next),
                problem.Value(plan.objective, next) / plan.totals.at(plan.objective) - 1};
  for (const auto& [id, format] : problem.AllocationOf(next)) {
    if (format == plan[id].format) continue;
    step.changes.push_back(
        {profile.structure.NameOf(id), plan[id].format.bits, format.bits,
         (ErrorOf(profile, id, format) - plan[id].error) / std::max(plan.error(), 1e-300)});
  }
  std::ranges::stable_sort(step.changes, {}, &NextStep::Change::error_change);
  return step;
}

}  // namespace

void Planner::AddPrices(Plan& plan, Criterion binding) const {
  const Resource objective = plan.objective;
  Amounts caps = placer_ ? placer_->caps() : caps_;
  if (!goal_.accuracy.empty() && objective != kError) caps[kError] = plan.error();

  // Prices are for the tensors that are free to move. Those that were raised stay where they are.
  const bool raised = plan.HasRaisedTensors();
  AllowedByTensor allowed = placer_ ? placer_->Place(plan.allocation()) : allowed_;
  for (auto& [id, own] : allowed) {
    if (plan[id].reason == Reason::kRaised) own.defaults = {plan[id].format};
  }
  const AllocationProblem problem =
      MakeProblem(profile_, target_, allowed, Reserve::kWithout, converters_.error);
  if (raised && objective != kLatency) {
    Amounts untimed = caps;
    untimed.erase(kLatency);
    const auto relaxed = SolveContinuous(profile_, target_, problem, objective, untimed);
    if (relaxed) plan.elasticities = relaxed->elasticities;
  }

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
}

}  // namespace quantplan
