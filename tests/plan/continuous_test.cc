#include "src/plan/continuous.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "src/plan/planner.h"
#include "tests/plan/random_profile.h"

namespace quantplan {
namespace {

const std::vector<int> kWidthRange = {2, 8};

struct Relaxation {
  Profile profile;
  const Target& target = FindTarget("generic");
  AllocationProblem problem =
      MakeProblem(profile, target,
                  AllowFormats(profile.structure, target,
                               {.weight_bits = kWidthRange, .activation_bits = kWidthRange}));

  [[nodiscard]] Continuous Solve(Resource objective, const Amounts& caps) const {
    return SolveContinuous(profile, target, problem, objective, caps).value();
  }

  void CheckElasticities(Resource objective, const Amounts& caps) const {
    constexpr double kStep = 1e-3;
    Continuous optimum = Solve(objective, caps);
    double total = 0;
    for (const auto& [resource, cap] : caps) {
      CAPTURE(resource);
      Amounts looser = caps, tighter = caps;
      looser[resource] *= std::exp(kStep);
      tighter[resource] *= std::exp(-kStep);
      const double slope =
          std::log(Solve(objective, looser).objective / Solve(objective, tighter).objective) /
          (2 * kStep);
      CHECK(optimum.elasticities[resource] == doctest::Approx(slope).epsilon(0.01).scale(0.1));
      total += slope;
    }
    CHECK(total < -0.01);
  }
};

TEST_CASE("the limits' elasticities match finite differences") {
  for (unsigned seed = 0; seed < 5; ++seed) {
    CAPTURE(seed);
    const Relaxation relaxation{RandomProfile(seed, 5, kWidthRange)};
    const auto share = [&](Resource size, double part) {
      return std::pair<const Resource, double>(
          size, part * relaxation.problem.Value(size, relaxation.problem.Highest()));
    };
    for (const Size& size : Sizes()) relaxation.CheckElasticities(kError, {share(size.name, 0.6)});
    relaxation.CheckElasticities(kError,
                                 {share(kWeights, 0.6), share(kRam, 0.6), share(kBops, 0.4)});
    for (const Size& size : Sizes()) relaxation.CheckElasticities(size.name, {share(kError, 30)});
  }
}

// Minimising sum a_i 4^-b_i under sum n_i b_i = M makes a_i 4^-b_i / n_i the same for all i.
TEST_CASE("free widths equalise the error per element") {
  Relaxation relaxation{RandomProfile(7, 4, kWidthRange)};
  const double cap = 0.62 * relaxation.problem.Value(kWeights, relaxation.problem.Highest());

  const Continuous optimum = relaxation.Solve(kError, {{kWeights, cap}});

  const auto per_element = [&](int w) {
    return relaxation.profile.weights[w].factor * std::pow(4, -optimum.bits[w]) /
           static_cast<double>(relaxation.profile.structure.weights[w].elements());
  };
  for (int w = 1; w < 4; ++w)
    CHECK(per_element(w) / per_element(0) == doctest::Approx(1).epsilon(0.01));
}

// Each weight's stretch, then each grid's range.
std::vector<double> ExtentsAt(int bits, const Profile& profile, const Target& target) {
  Allocation allocation;
  for (int l = 0; l < std::ssize(profile.weights); ++l)
    allocation[{TensorId::kWeight, l}] = allocation[{TensorId::kGrid, l}] = FormatOfWidth(bits);
  std::vector<double> extents;
  for (const auto& [id, extent] : SolveScales(profile, target, allocation).extents)
    extents.push_back(extent);
  return extents;
}

// a c^2 / x^2 + k (c / r)^-p is least at c^(p + 2) = p k r^p x^2 / (2 a).
TEST_CASE("a range that no rule touches is at its closed-form optimum") {
  const Profile profile = RandomProfile(8, 3, {4});

  const std::vector<double> extents = ExtentsAt(4, profile, FindTarget("generic"));

  for (int g = 0; g < 3; ++g) {
    const ErrorModel& m = profile.grids[g].model;
    const double best =
        std::pow(m.power * m.clipping * std::pow(m.reference, m.power) * 256 / (2 * m.rounding),
                 1 / (m.power + 2));
    CHECK(extents[g] == 1);
    CHECK(extents[3 + g] == doctest::Approx(std::clamp(best, m.least, m.most)).epsilon(1e-3));
  }
}

TEST_CASE("scales are stretched just enough for a large bias and a narrow accumulator") {
  Profile profile = RandomProfile(9, 1, {8});
  Target target = FindTarget("generic");
  double magnitudes = 0;
  SUBCASE("bias") {
    profile.largest_biases[0] = 1e7;
    profile.structure.layers[0].bias_in_accumulator = true;
  }
  SUBCASE("accumulator") {
    target.accumulator_bits = 16;
    magnitudes = profile.weights[0].largest_sum;
  }

  const std::vector<double> extents = ExtentsAt(8, profile, target);

  const double weight_scale = extents[0] * profile.weights[0].widths[0].scales[0];
  const double load = (profile.largest_biases[0] / (extents[1] / 256) + 256 * magnitudes) /
                      weight_scale / std::exp2(target.accumulator_bits - 1);
  CHECK(extents[0] > 2);
  CHECK(load <= 1);
  CHECK(load > 0.95);
}

}  // namespace
}  // namespace quantplan
