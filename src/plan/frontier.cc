#include "src/plan/frontier.h"

#include <algorithm>
#include <cmath>

#include "src/plan/planner.h"

namespace quantplan {

std::vector<Plan> Frontier(const Profile& profile, const Target& target, Goal goal, Resource size,
                           int points, const Workers& workers) {
  goal.minimize = kError;
  if (auto conflicts = SizeConflicts(profile.structure, target, goal); !conflicts.empty()) {
    return {Plan{.target = target.name, .conflicts = std::move(conflicts)}};
  }
  const Planner whole(profile, target, goal);
  const double least = whole.Least(size);
  const double most = whole.Within(INFINITY).value().totals.at(size);
  std::vector<Plan> plans(points);
  workers.For("Sweeping", points, [&](int i) {
    Goal point = goal;
    point.sizes[size] = {least + (most - least) * i / (points - 1)};
    plans[i] = Planner(profile, target, point).Within(INFINITY).value();
  });
  plans.erase(std::ranges::unique(plans, {}, &Plan::allocation).begin(), plans.end());
  return plans;
}

}  // namespace quantplan
