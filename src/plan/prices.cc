// What each limit costs: its elasticity in the continuous program, and the next step in whole
// widths.
#include <algorithm>
#include <cmath>

#include "src/plan/continuous.h"
#include "src/plan/planner.h"

namespace quantplan {
namespace {

double ErrorOf(const Profile& profile, size_t tensor, int bits) {
  if (bits == kFloatBits) return 0;
  const size_t weights = profile.weights.size();
  return tensor < weights ? FindWidth(profile.weights[tensor], bits)->error
                          : FindWidth(profile.grids[tensor - weights], bits)->error;
}

NextStep Describe(const Profile& profile, const Plan& plan, const AllocationProblem& problem,
                  const Choice& next, Quantity loosened) {
  NextStep step{problem.Value(loosened, next),
                problem.Value(plan.objective, next) / plan.totals.at(plan.objective) - 1};
  const std::vector<int> from = plan.Bits();
  const std::vector<int> to = problem.BitsOf(next);
  for (size_t t = 0; t < from.size(); ++t) {
    if (from[t] == to[t]) continue;
    step.changes.push_back({TensorName(profile.structure, t), from[t], to[t],
                            (ErrorOf(profile, t, to[t]) - ErrorOf(profile, t, from[t])) /
                                std::max(plan.error(), 1e-300)});
  }
  std::ranges::stable_sort(step.changes, {}, &NextStep::Change::error_change);
  return step;
}

}  // namespace

void Planner::AddPrices(Plan& plan, Criterion binding) const {
  const Quantity objective = plan.objective;
  Quantities caps = caps_;
  if (!goal_.accuracy.empty() && objective != Quantity::kError)
    caps[Quantity::kError] = plan.error();

  // Prices are for the tensors that are free to move. Those that were raised stay where they are.
  std::vector<AllowedFormats> menus = DefaultsOnly(menus_);
  const std::vector<int> bits = plan.Bits();
  bool raised = false;
  for (size_t t = 0; t < bits.size(); ++t) {
    if (bits[t] <= menus[t].bits.back()) continue;
    menus[t].bits = {bits[t]};
    raised = true;
  }
  const AllocationProblem problem =
      raised ? MakeProblem(profile_, target_, menus, problem_.converter_error) : problem_;
  if (const auto relaxed =
          raised ? SolveContinuous(profile_, target_, problem, objective, caps) : std::nullopt) {
    plan.elasticities = relaxed->elasticities;
  }

  const auto add = [&](Price price, Quantity loosened) -> Price& {
    if (plan.elasticities[loosened] < -kLeastElasticity)
      price.elasticity = plan.elasticities[loosened];
    Quantities better = caps;
    better.erase(loosened);
    const double now = plan.totals.at(objective);
    // Beyond the gap, so that the step really needs a looser limit.
    better[objective] = now * (1 - plan.gap) - (objective == Quantity::kError ? 1e-6 * now : 1);
    const bool can_improve =
        loosened != objective && now > 0 && !(raised && loosened == Quantity::kError);
    if (const auto next =
            can_improve ? Best(problem, loosened, better, {}, Patience::kQuick) : std::nullopt) {
      price.next = Describe(profile_, plan, problem, next->choice, loosened);
    }
    return plan.prices.emplace_back(std::move(price));
  };
  if (!problem.pairings.empty()) {
    AllocationProblem unpaired = problem;
    unpaired.pairings.clear();
    if (const auto found = Best(unpaired, objective, caps, {}, Patience::kQuick)) {
      plan.pairing_cost =
          std::max(0.0, 1 - problem.Value(objective, found->choice) / plan.totals.at(objective));
    }
  }
  for (const auto& [size, cap] : caps_)
    add({.name = "max_" + NameOf(size), .size = size, .limit = cap}, size);
  for (const auto& [criterion, limit] : goal_.accuracy) {
    Price price{.name = NameOf(criterion), .criterion = criterion, .limit = limit};
    if (criterion != binding) {
      plan.prices.push_back(price);
      continue;
    }
    Price& added = add(price, Quantity::kError);
    added.elasticity *= ErrorPower(criterion);
    if (!added.next) continue;
    const double growth = std::pow(added.next->limit / plan.error(), 1 / ErrorPower(criterion));
    added.next->limit = InUsersUnits(criterion, LossOf(criterion, limit) * growth);
  }
}

}  // namespace quantplan
