#include "src/plan/frontier.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/plan/planner.h"

namespace quantplan {

constexpr double kNoLimit = 1e18;

Resource SweptSize(Resource asked, bool is_gguf) {
  if (asked.empty()) return is_gguf ? kFileSize : kWeights;
  if (is_gguf && asked != kFileSize && asked != kWeights && asked != kFlash)
    throw InputError("--over {} does not apply to a GGUF model: sweep its size or weights", asked);
  return asked;
}

std::vector<Plan> Frontier(const Profile& profile, const Target& target, Goal goal, Resource size,
                           int points, const Workers& workers) {
  size = SweptSize(size, profile.structure.is_gguf());
  goal.minimize = kError;
  goal.sizes.try_emplace(size, kNoLimit);  // What a goal limits decides which formats are open.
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
  // Time is planned by a bound, so a looser limit can give a plan that is also faster.
  for (size_t i = plans.size() - 1; i-- > 0;) {
    if (plans[i].totals.at(size) > plans[i + 1].totals.at(size)) plans.erase(plans.begin() + i);
  }
  // And a larger file can spend its bytes on speed.
  for (size_t i = 1; size == kFileSize && i < plans.size(); ++i) {
    if (plans[i].error() > plans[i - 1].error()) plans.erase(plans.begin() + i--);
  }
  return plans;
}

}  // namespace quantplan
