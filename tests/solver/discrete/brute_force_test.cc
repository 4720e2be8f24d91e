#include <doctest/doctest.h>

#include <cmath>

#include "solver/discrete/search.h"
#include "tests/solver/random.h"

namespace discrete {
namespace {

using gp::testing::Random;

constexpr int kVariables = 6;

Row::Unary RandomCosts(int variable, size_t options, bool whole, Random& random) {
  Row::Unary entry{variable, std::vector<double>(options)};
  for (double& cost : entry.costs) cost = whole ? random.Whole(0, 40) : random.Real(0, 1);
  return entry;
}

// "sum" has a cost for each variable, "pairs" for each two neighbours, and "peak" is the largest of
// those neighbours' sums. With `pairing`, the first two variables cannot both take their option 1.
Problem RandomProblem(bool pairing, Random& random) {
  Problem problem{.loss = "loss"};
  Row loss, sum{5}, pairs;
  for (int v = 0; v < kVariables; ++v) {
    std::vector<int>& levels = problem.levels.emplace_back();
    for (int count = random.Whole(2, 4); std::ssize(levels) < count;)
      levels.push_back(static_cast<int>(levels.size()));
    loss.unary.push_back(RandomCosts(v, levels.size(), false, random));
    sum.unary.push_back(RandomCosts(v, levels.size(), true, random));
    if (v == 0) continue;
    const size_t before = problem.levels[v - 1].size();
    pairs.pairwise.push_back({v - 1, v, static_cast<int>(levels.size()),
                              RandomCosts(0, before * levels.size(), true, random).costs});
    problem.rows["peak"].push_back(
        {0,
         {RandomCosts(v - 1, before, true, random), RandomCosts(v, levels.size(), true, random)}});
  }
  problem.rows["loss"] = {loss};
  problem.rows["sum"] = {sum};
  problem.rows["pairs"] = {pairs};
  if (!pairing) return problem;
  Row& both = problem.pairings.emplace_back();
  for (const int v : {0, 1})
    both.unary.emplace_back(v, std::vector<double>(problem.levels[v].size())).costs[1] = 1;
  return problem;
}

bool IsAllowed(const Problem& problem, const Amounts& caps, const Choice& choice) {
  for (const auto& [resource, cap] : caps) {
    if (problem.Value(resource, choice) > cap) return false;
  }
  return problem.pairings.empty() || choice[0] != 1 || choice[1] != 1;
}

double LeastByEnumeration(const Problem& problem, Resource objective, const Amounts& caps) {
  double least = INFINITY;
  Choice choice = problem.Lowest();
  for (int carry = 0; carry < kVariables;) {
    if (IsAllowed(problem, caps, choice)) least = std::min(least, problem.Value(objective, choice));
    for (carry = 0; carry < kVariables; ++carry) {
      choice[carry] = (choice[carry] + 1) % static_cast<int>(problem.levels[carry].size());
      if (choice[carry] != 0) break;
    }
  }
  return least;
}

TEST_CASE("the discrete search agrees with brute force, for any objective under any caps") {
  const std::vector<Resource> resources = {"loss", "sum", "pairs", "peak"};
  int infeasible = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Problem problem = RandomProblem(seed % 3 == 0, random);
    const Resource objective = resources[seed % 4];
    Amounts caps;
    for (const Resource resource : resources) {
      if (resource == objective || random.Whole(0, 1) == 0) continue;
      const double cap = random.Real(0.5, 1.1) * problem.Value(resource, problem.Highest());
      caps[resource] = resource == problem.loss ? cap : std::floor(cap);
    }
    const double least = LeastByEnumeration(problem, objective, caps);

    const std::optional<Found> found = Search(problem, objective, caps);

    REQUIRE(found.has_value() == std::isfinite(least));
    infeasible += !found;
    if (!found) continue;
    CHECK(IsAllowed(problem, caps, found->choice));
    CHECK(problem.Value(objective, found->choice) == doctest::Approx(least));
  }
  CHECK(infeasible > 20);
  CHECK(infeasible < 300);
}

}  // namespace
}  // namespace discrete
