#include <doctest/doctest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "src/base/matrix.h"
#include "src/passes/weight_layout.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

// A residual block that computes the same for any `spread`, with its channels up to that far apart.
Job UnevenJob(float spread) {
  Tensors constants = RandomTensors(
      {{"w", {8, 3, 1, 1}}, {"b", {8}}, {"u", {8, 8, 1, 1}}, {"v", {6, 8, 1, 1}}}, 4, 0.4F);
  std::vector<float> gains, losses;
  for (int c = 0; c < 8; ++c) {
    gains.push_back(std::pow(spread, static_cast<float>(c) / 7));
    losses.push_back(1 / gains.back());
  }
  for (const char* name : {"w", "b", "u"})
    constants[name] = ScaleChannels(constants[name], 0, gains);
  for (const char* name : {"u", "v"}) constants[name] = ScaleChannels(constants[name], 1, losses);
  return {OnnxBytes(R"(g (float[N, 3, 4, 4] x) => (float[N, 6, 4, 4] y) {
                         c = Conv(x, w, b)  a = Relu(c)  r = Conv(a, u)  s = Add(r, a)  y = Conv(s, v)
                       })",
                    constants),
          RandomTensors({{"x", {128, 3, 4, 4}}}, 1)};
}

Tensors UnevenFeed() { return RandomTensors({{"x", {64, 3, 4, 4}}}, 2); }

TEST_CASE("how a model's author scaled its channels does not matter to the plan") {
  for (const char* target : {"generic", "tidl", "tflite-micro"}) {
    INFO(std::string(target));
    const OptionList options = {{"target", target}, {"weight_bits", "8"}};
    const Job even = UnevenJob(1), uneven = UnevenJob(60);

    const double best = even.Sqnr(even.Plan(options), UnevenFeed());
    const PlanResult result = uneven.Plan(options);

    // Left as they are, the smallest channels would have four levels.
    CHECK(best > 25);
    CHECK(uneven.Sqnr(result, UnevenFeed()) > best - 3);
    CHECK(result.plan.violations.empty());
  }
}

TEST_CASE("a plan whose input got a Mul can be edited") {
  std::vector<float> gains(16, 1), losses(16, 1);
  gains[0] = 100;
  losses[0] = 0.01F;
  const Job job(OnnxBytes("g (float[N, 16] x) => (float[N, 8] y) { y = MatMul(x, w) }",
                          {{"w", ScaleChannels(RandomTensor({16, 8}), 0, losses)}}),
                {{"x", ScaleChannels(RandomTensor({128, 16}, 1), 1, gains)}});
  const PlanResult before = job.Plan({{"target", "generic"}, {"weight_bits", "8"}});
  REQUIRE(before.profile.structure.grids[0].tensors[0] != "x");
  Files files = FilesOf(before);
  nlohmann::json plan = nlohmann::json::parse(files["plan.json"]);
  for (nlohmann::json& tensor : plan["tensors"]) {
    if (tensor["name"] == before.profile.structure.grids[0].tensors[0]) tensor["bits"] = 6;
  }
  files["plan.json"] = plan.dump();
  WriteTogether(job.folder / "plan", files);

  const PlanResult after = ExportPlan(job.folder / "plan", job.request).refitted.value();

  CHECK(WidthsOf(after.plan) == std::vector{8, 6});
}

TEST_CASE("an edit to a plan from before the program keeps the factors that its scales are for") {
  const Job job(OnnxBytes(R"(g (float[N, 3, 4, 4] x) => (float[N, 6, 4, 4] y) {
                               c = Conv(x, w, b)  a = Relu(c)  y = Conv(a, v)
                             })",
                          RandomTensors({{"w", {8, 3, 1, 1}}, {"b", {8}}, {"v", {6, 8, 1, 1}}})),
                RandomTensors({{"x", {128, 3, 4, 4}}}, 1));
  const PlanResult before = job.Plan({{"target", "generic"}, {"weight_bits", "8"}});
  Files files = FilesOf(before);
  nlohmann::json profile = nlohmann::json::parse(files["profile.json"]);
  REQUIRE(profile.erase("channels_by_program") == 1);
  files["profile.json"] = profile.dump();
  nlohmann::json plan = nlohmann::json::parse(files["plan.json"]);
  for (nlohmann::json& tensor : plan["tensors"]) {
    if (tensor["name"] == "x") tensor["scale"][0] = 1.1 * tensor["scale"][0].get<double>();
  }
  files["plan.json"] = plan.dump();
  WriteTogether(job.folder / "plan", files);

  const PlanResult after = ExportPlan(job.folder / "plan", job.request).refitted.value();

  CHECK(!after.profile.key.channels_by_program);
  for (size_t c = 0; c < 8; ++c) {
    CHECK(after.plan.weights[0].scales[c] / before.plan.weights[0].scales[c] ==
          doctest::Approx(1).epsilon(0.03));
  }
}

}  // namespace
}  // namespace quantplan
