#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "src/base/text.h"
#include "src/export/check.h"
#include "src/formats/onnx/onnx.h"
#include "src/plan/allocation_problem.h"
#include "src/quantplan.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

Tensors UnseenInputs() { return RandomTensors({{"x", {200, 3, 8, 8}}}, 99); }

PlanResult PlanFor(const Job& job, const std::string& rules, const OptionList& options = {}) {
  Request request = job.With(options);
  request.target_file = job.Save("chip.json", rules);
  return PlanModel(request);
}

TEST_CASE("every built-in target gives a legal plan whose simulation is close to float") {
  const Job job = SmallJob();
  for (const std::string& name : TargetNames()) {
    INFO(name);
    CHECK(WriteTarget(ReadTarget(TargetText(name))) == TargetText(name));
    if (name == "gguf") continue;  // It takes no ONNX model.

    const PlanResult result = job.Plan({{"target", name}, {"effort", "fast"}});

    CHECK(result.plan.violations.empty());
    // What the fused kernels make of signed weights depends on the processor.
    const bool can_saturate = name == "onnx-signed" || name == "tensorrt" || name == "qnn";
    const auto rewrites = can_saturate ? Session::Rewrites::kNone : Session::Rewrites::kDefault;
    CHECK(job.Sqnr(result, UnseenInputs(), rewrites) > 22);
  }
}

TEST_CASE("a target file names what is wrong with it") {
  CHECK(ReadTarget(
            "\xEF\xBB\xBF{\"extends\": \"generic\", // mine\r\n \"weights\": {\"bits\": [6, 3]}}")
            .weights.default_bits == std::vector{3, 6});
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "per_chanel": false})"), "no key 'per_chanel'");
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "padding": {"rows": 4}})"),
                "no key 'padding.rows'");
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "rounding": "up"})"),
                "'rounding' cannot be \"up\"");
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "bias_bits": "16"})"), "'bias_bits' cannot be");
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "bias_bits": 16.5})"), "'bias_bits' cannot be");
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "alignment": 4, "alignment": 8})"),
                "given twice");
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "weights": {"bits": [1]}})"),
                "widths from 2 to 16");
  CHECK_REJECTS(ReadTarget(R"({"extends": "abacus"})"), "no target 'abacus'");
  CHECK_REJECTS(ReadTarget(R"({"format": 2})"), "has format 2");
  CHECK_REJECTS(ReadTarget(std::string(1000, '[')), "nested too deeply");
}

TEST_CASE("a file that extends onnx has its runtime only if it speaks of that") {
  const Target chip = ReadTarget(R"({"extends": "onnx", "accumulator_bits": 24})");
  const Target server = ReadTarget(R"({"extends": "onnx", "processor": "vnni",
                                       "kernel_times": {"conv": {"float": {"call": 7}}}})");

  CHECK(!chip.has_times());
  CHECK(chip.weights.bits == std::vector{4, 8, 16});
  CHECK(server.is_onnx_runtime());
  CHECK(server.kernel_times.at("conv").at("float").call == 7);
  CHECK(server.kernel_times.at("conv").at("float").mac > 0);
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "processor": "z80"})"), "avx2, avx512 or vnni");
  CHECK_REJECTS(ReadTarget(R"({"extends": "onnx", "kernel_times": {"cnov": {"float": {}}}})"),
                "kernel_times.cnov");
}

TEST_CASE("a plan for one runtime breaks the published rules of another") {
  const Job job = SmallJob(32);
  const PlanResult usual =
      job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}, {"effort", "fast"}});
  const PlanResult tensorrt = job.Plan({{"target", "tensorrt"}, {"effort", "fast"}});
  const auto broken = [&](const PlanResult& result, const char* target) {
    WriteTogether(job.folder / "plan", FilesOf(result));
    std::set<std::string> rules;
    for (const Violation& violation : CheckStoredPlan(job.folder / "plan", {.target = target}))
      rules.insert(violation.rule);
    return Join(rules);
  };

  CHECK(broken(usual, "tensorrt") == "bias, sign, symmetry");
  CHECK(broken(tensorrt, "qnn") == doctest::Contains("sign"));
  CHECK(broken(tensorrt, "openvino") == doctest::Contains("weight_range"));
  CHECK(broken(tensorrt, "tensorrt").empty());
  CHECK(tensorrt.plan.notes.back() == doctest::Contains("was not run there"));
}

TEST_CASE("a rule that binds is kept, and shows in the sensitivities") {
  const Job job = SmallJob();
  const PlanResult free = job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}});
  for (const auto& [rule, key] : {std::pair<std::string, std::string>("bias", R"("bias_bits": 9)"),
                                  {"accumulator", R"("accumulator_bits": 18)"},
                                  {"weight_sum", R"("most_weight_sum": 600)"},
                                  {"multiplier", R"("least_multiplier": 0.01)"},
                                  {"multiplier", R"("most_multiplier": 0.002)"}}) {
    INFO(key);
    const std::string rules = R"({"extends": "onnx", )" + key + "}";

    const PlanResult bound = PlanFor(job, rules, {{"weight_bits", "8"}});

    CHECK(bound.plan.violations.empty());
    const std::vector<RulePrice> prices = BindingRules(bound.profile.structure, bound.plan);
    REQUIRE_FALSE(prices.empty());
    CHECK(prices[0].rule == rule);
    CHECK(prices[0].elasticity < 0);
    // The checker can tell: the plan that did not know the rule breaks it.
    WriteTogether(job.folder / "free", FilesOf(free));
    const auto violations =
        CheckStoredPlan(job.folder / "free", {.target_file = job.Save("chip.json", rules)});
    REQUIRE_FALSE(violations.empty());
    CHECK(violations[0].rule == rule);
  }
  CHECK(BindingRules(free.profile.structure, free.plan).empty());
}

TEST_CASE("the checker names the layer, the rule and the value") {
  PlanResult result = SmallJob().Plan({{"target", "tidl"}, {"effort", "fast"}});
  Plan& plan = result.plan;
  std::string expected;
  SUBCASE("a width") {
    plan.weights[1].format = FormatOfWidth(4),
    expected = "depthwise breaks the rule 'weight_bits': 4 bits is not among 8, 16";
  }
  SUBCASE("a scale") {
    plan.weights[0].scales = {0.75},
    expected = "stem breaks the rule 'power_of_two': the scale is 0.75";
  }
  SUBCASE("granularity") {
    plan.weights[0].scales = {0.5, 0.5},
    expected = "stem breaks the rule 'granularity': 2 scales instead of one";
  }
  SUBCASE("an offset") {
    plan.grids[0].quantizer.zero_point = 3,
    expected = "stem (its input x) breaks the rule 'symmetry': the zero point is 3";
  }
  SUBCASE("a pairing") {
    plan.grids[1].format = FormatOfWidth(16),
    expected = "stem breaks the rule 'pairing': 8-bit weights with a 16-bit output";
  }

  const auto violations = CheckPlan(result.profile.structure, plan, FindTarget("tidl"), nullptr);

  REQUIRE(violations.size() == 1);
  CHECK(Describe(violations[0]) == expected);
}

TEST_CASE("widths that may not be paired are not, and the search is still exact") {
  const Job job = SmallJob();
  const PlanResult result = job.Plan({{"target", "tflite"},
                                      {"activation_bits", "8,16"},
                                      {"max_weights", "70%"},
                                      {"effort", "fast"}});
  const Profile& profile = result.profile;
  const size_t weights = profile.weights.size(), tensors = weights + profile.grids.size();

  double best = INFINITY;
  for (unsigned wide = 0; wide < 1U << tensors; ++wide) {
    const auto is_wide = [&](size_t t) { return (wide >> t & 1) != 0; };
    double error = 0, bytes = 0;
    for (size_t t = 0; t < tensors; ++t) {
      error += t < weights ? profile.weights[t].widths[is_wide(t)].error
                           : profile.grids[t - weights].widths[is_wide(t)].error;
      if (t < weights) bytes += profile.structure.weights[t].elements() * (is_wide(t) ? 1 : 0.5);
    }
    const bool legal = std::ranges::all_of(profile.structure.layers, [&](const Layer& layer) {
      return is_wide(layer.weight) ||
             (!is_wide(weights + layer.input_grid) && !is_wide(weights + layer.output_grid));
    });
    if (legal && bytes <= result.plan.prices[0].limit) best = std::min(best, error);
  }

  CHECK(result.plan.error() / best == doctest::Approx(1).epsilon(1e-3));
  CHECK(result.plan.violations.empty());
  CHECK(result.plan.pairing_cost > 0);
  CHECK_REJECTS(job.Plan({{"target", "tflite"}, {"activation_bits", "16"}, {"pin", "stem=4"}}),
                "beside activations wider than 8");
}

TEST_CASE("a target makes Pad, Concat and their inputs share one grid") {
  const Job job(
      OnnxBytes(
          R"(g (float[N, 4, 4, 4] x) => (float[N, 4, 6, 6] y) <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
                    a = Conv(x, small)  p = Pad(a, pads)  b = Conv<pads = [1, 1, 1, 1]>(x, large)  c = Concat<axis = 1>(p, b)  y = Conv(c, w) })",
          {{"small", RandomTensor({4, 4, 1, 1}, 1, 0.2F)},
           {"large", RandomTensor({4, 4, 1, 1}, 2)},
           {"w", RandomTensor({4, 8, 1, 1}, 3)}}),
      RandomTensors({{"x", {64, 4, 4, 4}}}));

  Request request = job.request;
  request.target_file = job.Save(
      "chip.json",
      R"({"extends": "tflite", "file_format": "onnx", "stores_implied_constants": false})");

  const PlanResult result = PlanModel(request);

  const Grid& grid = result.profile.structure.grids[1];
  CHECK(grid.tensors == Names{"a", "p", "b", "c"});
  CHECK(grid.Rounded() == Names{"a", "b"});
  CHECK(job.Sqnr(result, RandomTensors({{"x", {64, 4, 4, 4}}}, 9)) > 28);
}

TEST_CASE("ascend counts its padding") {
  const Plan plan = SmallJob().Plan({{"target", "ascend"}, {"effort", "fast"}}).plan;

  // 16 channels of 32 inputs by their taps, and a one-row product of 512.
  CHECK(plan.totals.at(kWeights) == 16 * (32 * 9 + 32 * 9 + 32 + 32 * 9 + 512));
  CHECK_REJECTS(PlanFor(SmallJob(), R"({"extends": "ascend", "most_elements": 8191})"),
                "head has a tensor of 8192 elements");
}

TEST_CASE("8-bit weights run on integer kernels, and are signed only where that is asked for") {
  for (const auto& [target, type] :
       {std::pair("onnx", Type::kUint8), std::pair("onnx-signed", Type::kInt8)}) {
    INFO(target);
    const PlanResult result =
        SmallJob().Plan({{"target", target}, {"weight_bits", "8"}, {"activation_bits", "8"}});

    const Model written = ReadOnnx(result.model_files.at("model.onnx"));
    CHECK(written.constants.at("stem_w/integers").type() == type);
    CHECK(written.ConstantBytes() == result.plan.totals.at(kFlash));
    CHECK(std::ranges::all_of(result.plan.kernels, &Kernel::is_integer));
  }
}

TEST_CASE("the largest inputs times the largest weights saturate on no processor") {
  const Tensor x = RandomTensor({128, 64}, 1);
  for (float& value : x.floats()) value = value > -1 ? 1 : 0;
  const Job job(OnnxBytes(R"(g (float[N, 64] x) => (float[N, 2] y) { y = MatMul(x, w) })",
                          {{"w", FloatTensor({64, 2}, std::vector<float>(128, 1))}}),
                {{"x", x}});
  for (const char* target : {"onnx", "generic", "tflite", "ascend", "imx500"}) {
    INFO(target);
    const PlanResult result =
        job.Plan({{"target", target}, {"weight_bits", "8"}, {"activation_bits", "8"}});

    // A processor with VNNI gives the right sums for either type.
    CHECK(ReadOnnx(result.model_files.at("model.onnx")).constants.at("w/integers").type() ==
          Type::kUint8);
    CHECK(job.Sqnr(result, {{"x", x}}) > 35);
  }
  const PlanResult asked =
      job.Plan({{"target", "onnx-signed"}, {"weight_bits", "8"}, {"activation_bits", "8"}});
  CHECK(asked.plan.measured->noise.at(0).second.value < 1e-3);
}

TEST_CASE("an analog plan keeps its mean width, and its simulation converts each tile's sum") {
  const Job job(OnnxBytes(R"(g (float[N, 24] x) => (float[N, 6] y) { y = MatMul(x, w) })",
                          RandomTensors({{"w", {24, 6}}})),
                RandomTensors({{"x", {128, 24}}}));
  const PlanResult result =
      PlanFor(job, R"({"extends": "analog", "tiles": {"rows": 10, "columns": 4}})",
              {{"max_adc_bits", "4.5"}});
  WriteTogether(job.folder / "plan", FilesOf(result));
  const StoredPlan stored = ReadStoredPlan(job.folder / "plan");
  const ConverterPlan& adc = result.plan.converters.at(0);
  REQUIRE(adc.bits == 4);
  REQUIRE(adc.scales.size() == 3 * 2);
  const Tensor x = RandomTensor({1, 24}, 7, 1.5), rounded = x.Clone();
  result.plan.grids[0].quantizer.Snap(rounded.floats());

  const Tensor y = Session(result.model_files.at("model.onnx")).Run({{"x", x}}).at("y");

  for (int c = 0; c < 6; ++c) {
    double total = 0;
    for (int row = 0; row < 3; ++row) {
      double sum = 0;
      for (int k = row * 10; k < std::min(24, row * 10 + 10); ++k)
        sum += rounded.floats()[k] * stored.model.constants.at("w").floats()[k * 6 + c];
      const double scale = adc.scales[row * 2 + c / 4];
      total += scale * std::clamp(std::round(sum / scale), -8.0, 7.0);
    }
    CHECK(y.floats()[c] == doctest::Approx(total).epsilon(1e-4));
  }
  const auto tile = nlohmann::json::parse(result.model_files.at("histograms.json"))["tiles"][0];
  const auto used = [](const std::vector<int>& counts) {
    return std::ranges::count_if(counts, std::identity{});
  };
  CHECK(used(tile["after"]) <= 16);
  CHECK(used(tile["before"]) > 16);
  CHECK(std::abs(job.Sqnr(result, RandomTensors({{"x", {500, 24}}}, 9)) +
                 10 * std::log10(result.plan.error())) < 2);
  CHECK(job.Plan({{"target", "analog"}, {"max_adc_bits", "2"}}).plan.conflicts.at(0).nearest == 3);
}

TEST_CASE("tiles that cut through a convolution's taps still add up to it") {
  const Job job = SmallJob();

  const PlanResult result = PlanFor(
      job, R"({"extends": "analog", "weights": {"bits": [12]}, "activations": {"bits": [12]},
                                            "tiles": {"rows": 7, "columns": 3}})",
      {{"max_adc_bits", "12"}, {"effort", "fast"}});

  CHECK(job.Sqnr(result, UnseenInputs()) > 45);
}

}  // namespace
}  // namespace quantplan
