#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "src/base/text.h"
#include "src/export/check.h"
#include "src/plan/allocation_problem.h"
#include "src/quantplan.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

// The weights and the first tensors of the grids that have 16 bits.
std::string WideTensors(const PlanResult& result) {
  Names names;
  for (const auto& [id, format] : result.plan.allocation()) {
    if (format.bits == 16) names.push_back(result.profile.structure.NameOf(id));
  }
  return Join(names);
}

// The simulation computes the Tanh and the Resize in float, and the chip on integers.
Job JobWithFloatSteps() {
  return {OnnxBytes(R"(g (float[N, 4, 4, 4] x) => (float[N, 4, 1, 1] y)
                         <float[4] twice = {1, 1, 2, 2}> {
            [first] a = Conv(x, first_w)  [tanh] b = Tanh(a)
            [resize] c = Resize<mode = "linear">(b, , twice)  [second] d = Conv(c, second_w)
            [pool] e = GlobalAveragePool(d)  [third] y = Conv(e, third_w) })",
                    RandomTensors({{"first_w", {4, 4, 1, 1}},
                                   {"second_w", {4, 4, 1, 1}},
                                   {"third_w", {4, 4, 1, 1}}})),
          RandomTensors({{"x", {64, 4, 4, 4}}}, 1)};
}

TEST_CASE("a dense layer on TIDL has one width for its input, weights and output") {
  const Job job = SmallJob();
  for (const char* target : {"tidl", "tidl-asymmetric"}) {
    for (const char* pin : {"head=16", "logits=16", "i=16"}) {
      INFO(target, " ", pin);

      const PlanResult result = job.Plan({{"target", target}, {"pin", pin}, {"effort", "fast"}});

      // The convolution that writes the wide input needs wide weights in turn.
      CHECK(WideTensors(result) == "down_w, head_w, h, logits");
      CHECK(result.plan.violations.empty());
    }
  }
  CHECK_REJECTS(job.Plan({{"target", "tidl"}, {"pin", "head=16"}, {"pin", "logits=8"}}),
                "the target cannot change width at the Gemm head");
}

TEST_CASE("a width is handed on through tensors that only the simulation keeps in float") {
  PlanResult result = JobWithFloatSteps().Plan({{"target", "tidl"}, {"pin", "c=16"}});
  CHECK(WideTensors(result) == "first_w, a, c");
  CHECK(result.plan.violations.empty());
  result.plan.grids[1].format = FormatOfWidth(8);

  const auto violations =
      CheckPlan(result.profile.structure, result.plan, FindTarget("tidl"), nullptr);

  REQUIRE(violations.size() == 1);
  CHECK(Describe(violations[0]) ==
        "resize breaks the rule 'same_bits': a Resize cannot change width, and has 8 and 16 bits");
}

TEST_CASE("the search is exact among the widths that TIDL can mix") {
  const Job job = SmallJob();
  for (const char* limit : {"110%", "145%", "175%", "190%"}) {
    INFO(limit);
    const PlanResult result = job.Plan({{"target", "tidl"},
                                        {"weight_bits", "8,16"},
                                        {"activation_bits", "8,16"},
                                        {"max_weights", limit},
                                        {"effort", "fast"}});
    const Profile& profile = result.profile;
    const size_t weights = profile.weights.size(), tensors = weights + profile.grids.size();
    const Layer& head = profile.structure.layers.back();

    double best = INFINITY;
    for (unsigned wide = 0; wide < 1U << tensors; ++wide) {
      const auto is_wide = [&](size_t t) { return (wide >> t & 1) != 0; };
      double error = 0, bytes = 0;
      for (size_t t = 0; t < tensors; ++t) {
        error += t < weights ? profile.weights[t].widths[is_wide(t)].error
                             : profile.grids[t - weights].widths[is_wide(t)].error;
        if (t < weights) bytes += profile.structure.weights[t].elements() * (is_wide(t) ? 2 : 1);
      }
      const bool paired = std::ranges::all_of(profile.structure.layers, [&](const Layer& layer) {
        return is_wide(layer.weight) || !is_wide(weights + layer.output_grid);
      });
      const bool tied = is_wide(head.weight) == is_wide(weights + head.input_grid) &&
                        is_wide(head.weight) == is_wide(weights + head.output_grid);
      if (paired && tied && bytes <= result.plan.prices[0].limit) best = std::min(best, error);
    }

    CHECK(result.plan.error() / best == doctest::Approx(1).epsilon(1e-3));
    CHECK(result.plan.violations.empty());
  }
}

TEST_CASE("tensors that are raised for accuracy keep to TIDL's rule") {
  const PlanResult result = JobWithFloatSteps().Plan({{"target", "tidl"}, {"min_sqnr", "45"}});

  REQUIRE(result.plan.feasible());
  CHECK(result.plan.HasRaisedTensors());
  CHECK(result.plan.violations.empty());
}

TEST_CASE("what was made before TIDL's rule on widths keeps its own rules") {
  const Job job = SmallJob();
  Request request = job.With({{"pin", "head=16"}, {"effort", "fast"}});
  request.target_file = job.Save("chip.json", R"({"format": 1, "extends": "tidl"})");

  const PlanResult result = PlanModel(request);

  CHECK(WideTensors(result) == "head_w");
  CHECK(FindFirstRevision("tidl").changes_width.empty());
  WriteTogether(job.folder / "plan", FilesOf(result));
  CHECK(CheckStoredPlan(job.folder / "plan", {}).empty());
  CHECK(CheckStoredPlan(job.folder / "plan", {.target = "tidl"}).at(0).rule == "same_bits");
  CHECK(Join(ExportPlan(job.folder / "plan", {}).notes) == doctest::Contains("TIDL would widen"));
}

TEST_CASE("rules on widths that cannot hold are refused") {
  const Job job = SmallJob();
  Request request = job.request;
  request.target_file = job.Save(
      "chip.json",
      R"({"extends": "tidl-asymmetric", "operators": {"dense": {"weight_bits": [16], "input_bits": [8]}}})");

  CHECK_REJECTS(PlanModel(request), "cannot change width at the Gemm head");
  CHECK_REJECTS(ReadTarget(R"({"extends": "generic", "changes_width": ["Conv"]})"),
                "'allows_float' is false");
}

TEST_CASE("the newer TIDL has scales by the channel, and zero points where its layers take them") {
  const Job job = SmallJob();
  const PlanResult result = job.Plan({{"target", "tidl-asymmetric"}});
  const Structure& structure = result.profile.structure;
  const Plan again =
      PlanModel({.model = job.Save("profile.json", WriteProfile(result.profile))}).plan;

  for (const Plan* plan : {&result.plan, &again}) {
    const auto quantizer = [&](const std::string& tensor) {
      return plan->grids[structure.GridsByName().at(tensor)].quantizer;
    };
    CHECK(plan->weights[0].scales.size() == 8);
    CHECK(quantizer("x").zero_point == 0);
    CHECK(quantizer("x").integers.is_signed);
    CHECK(quantizer("e").zero_point != 0);
  }
  const Tensors unseen = RandomTensors({{"x", {200, 3, 8, 8}}}, 99);
  CHECK(job.Sqnr(result, unseen) > job.Sqnr(job.Plan({{"target", "tidl"}}), unseen) + 1);

  PlanResult pooled = JobWithFloatSteps().Plan({{"target", "tidl-asymmetric"}});
  CHECK(pooled.plan.violations.empty());
  pooled.plan.grids[pooled.profile.structure.GridsByName().at("d")].quantizer.zero_point = 3;
  CHECK(
      Describe(
          CheckPlan(pooled.profile.structure, pooled.plan, FindTarget("tidl-asymmetric"), nullptr)
              .at(0)) ==
      "pool breaks the rule 'symmetry': d has the zero point 3, and GlobalAveragePool takes none");
}

}  // namespace
}  // namespace quantplan
