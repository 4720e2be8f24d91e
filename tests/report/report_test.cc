#include <doctest/doctest.h>

#include <algorithm>

#include "src/plan/planner.h"
#include "src/report/report_parts.h"
#include "tests/plan/random_profile.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

// The chart finds its frontier by sorting slopes, and the planner by an exact search.
TEST_CASE("each corner of the report's frontier is the planner's best at that size") {
  const std::vector<int> widths = {2, 3, 4, 6, 8};
  const Target target = FindTarget("generic");
  for (unsigned seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    Profile profile = RandomProfile(seed, 5, widths);
    profile.key.weight_bits = profile.key.activation_bits = widths;
    const Resource size = seed % 2 == 0 ? kWeights : kTraffic;
    const auto best_within = [&](SizeLimit limit) {
      Goal goal;
      goal.sizes[size] = limit;
      goal.weight_bits = goal.activation_bits = widths;
      goal.pins = {ParsePin("w1=4"), ParsePin("x2=6")};
      return Planner(profile, target, goal).Within(INFINITY).value();
    };

    const auto corners = report::FrontierCorners(profile, best_within({80, true}), size);

    REQUIRE(corners.size() > 8);
    for (const discrete::Tradeoff& corner : corners) {
      const Plan plan = best_within({corner.load});
      CHECK(plan.totals.at(size) == corner.load);
      CHECK(corner.value / plan.error() == doctest::Approx(1));
    }
  }
}

TEST_CASE("the steps' shares of the error add up, and their memory peaks at the plan's") {
  for (const char* target : {"onnx", "generic"}) {
    CAPTURE(target);
    const PlanResult result = SmallJob(16).Plan({{"target", target}, {"max_weights", "70%"}});

    const auto steps = report::FiguresOf(result.profile.structure, result.plan);

    double shares = 0;
    for (const report::StepFigures& step : steps) shares += step.error_share;
    CHECK(shares == doctest::Approx(1));
    CHECK(std::ranges::max(steps, {}, &report::StepFigures::live_bytes).live_bytes ==
          result.plan.totals.at(kRam));
  }
}

}  // namespace
}  // namespace quantplan
