#include "src/plan/rivals.h"

#include <doctest/doctest.h>

#include "src/plan/planner.h"
#include "tests/plan/random_profile.h"

namespace quantplan {
namespace {

// A table and a layer of one size, of which one can have 8 bits. At 4 the layer's error is 1, and
// the table's was probed as 1.5. Returns the table's width after one rival.
int TableBitsIfItsErrorIs(double true_error) {
  Profile profile = RandomProfile(0, 2, {4, 8});
  profile.structure.weights[0].kind = "table";
  for (int w = 0; w < 2; ++w) {
    profile.structure.weights[w].shape = {4, 100};
    profile.weights[w].widths[0].error = w == 0 ? 1.5 : 1;
    profile.weights[w].widths[1].error = 0.004;
  }
  Goal goal{.weight_bits = {4, 8}, .activation_bits = {8}};
  goal.sizes[Quantity::kWeights] = {75, true};
  const Target& target = FindTarget("generic");
  const auto table_bits = [&] {
    return Planner(profile, target, goal).Within(INFINITY).value().weights[0].bits;
  };
  REQUIRE(table_bits() == 8);
  CorrectByRivals(profile, target, goal, 1,
                  [&](const Plan& plan) { return plan.weights[0].bits == 4 ? true_error : 1.0; });
  return table_bits();
}

TEST_CASE("a dominant table gets the width that measures better, whatever its probe said") {
  CHECK(TableBitsIfItsErrorIs(0.7) == 4);
  CHECK(TableBitsIfItsErrorIs(1.5) == 8);
}

}  // namespace
}  // namespace quantplan
