#include "solver/discrete/search.h"

#include <doctest/doctest.h>

#include "src/plan/planner.h"
#include "tests/plan/random_profile.h"

namespace quantplan {
namespace {

AllocationProblem ProblemFor(const Profile& profile) {
  const Target target = FindTarget("generic");
  return MakeProblem(profile, target,
                     AllowFormats(profile.structure, target,
                                  {.weight_bits = {2, 4, 8}, .activation_bits = {2, 4, 8}}));
}

Amounts Shares(const AllocationProblem& problem, Amounts shares) {
  for (auto& [size, share] : shares) share *= problem.Value(size, problem.Highest());
  return shares;
}

std::vector<discrete::CappedRow> RowsOf(const AllocationProblem& problem, const Amounts& caps) {
  std::vector<discrete::CappedRow> limits;
  for (const auto& [size, cap] : caps) {
    for (const Row& row : problem.rows.at(size)) limits.push_back({row, cap, size == kRam});
  }
  return limits;
}

TEST_CASE("past the reach of brute force, the priced search and HiGHS bracket each other") {
  for (unsigned seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    const AllocationProblem problem = ProblemFor(RandomProfile(seed, 12, {2, 4, 8}));
    const auto limits =
        RowsOf(problem, Shares(problem, {{kWeights, 0.6}, {kRam, 0.7}, {kBops, 0.35}}));
    const Row& error = problem.rows.at(kError)[0];

    const discrete::Found priced = SearchPriced(problem, error, limits, {}).value();
    const discrete::Found mixed = SearchMixedInteger(problem, error, limits, {}).value();

    REQUIRE(Fits(limits, priced.choice));
    const double ratio = error.Value(priced.choice) / error.Value(mixed.choice);
    CHECK(ratio * (1 - priced.gap) <= 1 + 1e-7);
    CHECK(ratio >= 1 - mixed.gap - 1e-7);
    CHECK(ratio < 1.02);
  }
}

TEST_CASE("a search that is cut short still fits, and reports a small gap") {
  const AllocationProblem problem = ProblemFor(RandomProfile(1, 600, {2, 4, 8}));
  const Amounts caps = Shares(problem, {{kWeights, 0.6}, {kTraffic, 0.6}, {kBops, 0.3}});

  const discrete::Found found = Search(problem, kError, caps).value();

  CHECK(Fits(RowsOf(problem, caps), found.choice));
  CHECK(found.gap > 0);
  CHECK(found.gap < 0.02);
}

TEST_CASE("live sets too large to eliminate are searched all the same") {
  Profile profile = RandomProfile(2, 24, {2, 4, 8});
  for (int a = 2; a < 24; ++a) profile.structure.live[1].push_back(a);  // So RAM equals traffic.
  const AllocationProblem problem = ProblemFor(profile);
  const auto least_error = [&](Resource size) {
    return problem.Value(kError, Search(problem, kError, Shares(problem, {{size, 0.6}}))->choice);
  };
  CHECK(least_error(kRam) / least_error(kTraffic) == doctest::Approx(1).epsilon(1e-3));
}

}  // namespace
}  // namespace quantplan
