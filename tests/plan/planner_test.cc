#include "src/plan/planner.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "src/base/errors.h"
#include "src/plan/frontier.h"
#include "tests/plan/random_profile.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

const std::vector<int> kWidths = {2, 4, 8};

const Target& Generic() { return FindTarget("generic"); }

// Counted from the definitions, without the planner's problem. Weights come first, then inputs.
Amounts Count(const Profile& profile, const std::vector<int>& bits) {
  const Structure& structure = profile.structure;
  const size_t layers = structure.layers.size();
  const auto input_bytes = [&](int a) {
    return std::ceil(static_cast<double>(structure.activations[a].elements) * bits[layers + a] / 8);
  };
  Amounts totals;
  for (int l = 0; l < std::ssize(structure.layers); ++l) {
    const double bytes =
        std::ceil(static_cast<double>(structure.weights[l].elements()) * bits[l] / 8);
    totals[kWeights] += bytes;
    totals[kFlash] += bytes + 4 * 4 + 4 + 1;  // Four scales, and the input's scale and zero point.
    totals[kTraffic] += input_bytes(l);
    totals[kRam] = std::max(totals[kRam], input_bytes(l) + (l > 0 ? input_bytes(l - 1) : 0));
    totals[kBops] += static_cast<double>(structure.layers[l].macs) * bits[l] * bits[layers + l];
    totals[kError] += FindWidth(profile.weights[l], FormatOfWidth(bits[l]))->error +
                      FindWidth(profile.grids[l], bits[layers + l])->error;
  }
  return totals;
}

std::vector<Amounts> EveryChoice(const Profile& profile) {
  std::vector<Amounts> all;
  std::vector<int> bits(2 * profile.weights.size());
  for (int code = 0; code < std::pow(kWidths.size(), bits.size()); ++code) {
    for (int rest = code; int& width : bits) {
      width = kWidths[rest % 3];
      rest /= 3;
    }
    all.push_back(Count(profile, bits));
  }
  return all;
}

double BruteForce(const std::vector<Amounts>& all, Resource objective, const Amounts& caps) {
  double best = INFINITY;
  for (const Amounts& totals : all) {
    if (std::ranges::all_of(caps, [&](auto cap) { return totals.at(cap.first) <= cap.second; })) {
      best = std::min(best, totals.at(objective));
    }
  }
  return best;
}

Goal FreeWidths() { return {.weight_bits = kWidths, .activation_bits = kWidths}; }

TEST_CASE("the chosen widths are those of brute force, under any mix of limits") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const Profile profile = RandomProfile(seed, 3, kWidths);
    const std::vector<Amounts> all = EveryChoice(profile);
    std::mt19937 random(seed);
    const Amounts& attained = all[random() % all.size()];
    Goal goal = FreeWidths();
    goal.minimize = seed % 6 == 5 ? kError : Sizes()[seed % 6].name;
    Amounts caps;
    for (const Size& row : Sizes()) {
      const Resource size = row.name;
      if (random() % 3 == 0) goal.sizes[size] = {caps[size] = attained.at(size)};
    }
    caps[kError] = goal.minimize == kError ? INFINITY : 1.001 * attained.at(kError);

    const Plan plan = Planner(profile, Generic(), goal).Within(caps[kError]).value();

    const Amounts counted = Count(profile, WidthsOf(plan));
    for (const auto& [resource, value] : counted) {
      CHECK(plan.totals.at(resource) / value == doctest::Approx(1));
    }
    for (const auto& [resource, cap] : caps) CHECK(counted.at(resource) <= cap);
    CHECK(counted.at(*goal.minimize) / BruteForce(all, *goal.minimize, caps) == doctest::Approx(1));
    CHECK(plan.gap == 0);
  }
}

TEST_CASE("the next step is the least loosening that lowers the error") {
  for (unsigned seed = 0; seed < 10; ++seed) {
    CAPTURE(seed);
    const Profile profile = RandomProfile(seed, 3, kWidths);
    const Resource size = Sizes()[seed % 5].name;
    Goal goal = FreeWidths();
    goal.sizes[size] = {50, true};
    const Planner planner(profile, Generic(), goal);
    Plan plan = planner.Within(INFINITY).value();

    planner.AddPrices(plan, Criterion::kKl);

    const std::vector<Amounts> all = EveryChoice(profile);
    const NextStep& next = plan.prices.at(0).next.value();
    CHECK(next.limit == BruteForce(all, size, {{kError, plan.error() * (1 - 1e-6)}}));
    CHECK(plan.error() * (1 + next.objective_change) /
              BruteForce(all, kError, {{size, next.limit}}) ==
          doctest::Approx(1));
  }
}

TEST_CASE("a budget one byte under the least names the least") {
  const Profile profile = RandomProfile(1, 4, kWidths);
  const double least = Count(profile, std::vector(8, 2)).at(kWeights);
  Goal goal = FreeWidths();
  goal.sizes[kWeights] = {least};
  CHECK(SizeConflicts(profile.structure, Generic(), goal).empty());

  goal.sizes[kWeights] = {least - 1};
  const std::vector<Conflict> conflicts = SizeConflicts(profile.structure, Generic(), goal);

  REQUIRE(conflicts.size() == 1);
  CHECK(conflicts[0].limit == "max_weights");
  CHECK(conflicts[0].nearest == least);
}

TEST_CASE("each point of the frontier is the best of its size") {
  const Profile profile = RandomProfile(2, 3, kWidths);
  const std::vector<Amounts> all = EveryChoice(profile);

  const std::vector<Plan> plans = Frontier(profile, Generic(), FreeWidths(), kWeights, 12, {});

  REQUIRE(plans.size() > 4);
  CHECK(plans.front().totals.at(kWeights) == BruteForce(all, kWeights, {}));
  CHECK(plans.back().error() / BruteForce(all, kError, {}) == doctest::Approx(1));
  for (const Plan& plan : plans) {
    CHECK(plan.error() / BruteForce(all, kError, {{kWeights, plan.totals.at(kWeights)}}) ==
          doctest::Approx(1));
  }
}

TEST_CASE("tensors leave the default widths only when they must, and as few as can") {
  Profile profile = RandomProfile(3, 4, {2, 3, 4, 5, 6, 7, 8, 16});
  profile.grids[2].widths[6].error = 1;  // At 8 bits.
  const Planner planner(profile, Generic(), {.accuracy = {{Criterion::kSqnr, 20}}});
  const auto raised = [&](double budget) {
    return std::ranges::count_if(WidthsOf(*planner.Within(budget)), [](int b) { return b > 8; });
  };

  CHECK(raised(1.5) == 0);
  CHECK(raised(0.5) == 1);
  CHECK(planner.Within(0.5)->grids[2].format.bits == 16);
  CHECK(WidthsOf(*planner.Within(0)) == std::vector(8, kFloatBits));
}

TEST_CASE("a pin holds, and a width that was not measured is refused") {
  const Profile profile = RandomProfile(4, 3, kWidths);
  Goal goal = FreeWidths();
  goal.pins = {ParsePin("layer*=2"), ParsePin("layer1=float")};
  CHECK(WidthsOf(*Planner(profile, Generic(), goal).Within(INFINITY)) ==
        std::vector{2, 32, 2, 8, 8, 8});

  goal.pins = {ParsePin("layer1=5")};
  CHECK_THROWS_WITH_AS(
      Planner(profile, Generic(), goal),
      "the profile has w1 at 2, 4, 8 bits, but not at 5: plan from the model again", InputError);
}

}  // namespace
}  // namespace quantplan
