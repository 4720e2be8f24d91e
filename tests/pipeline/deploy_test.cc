// From an ONNX model to a .tflite file. The Python tests in tests/tflite run the real runtimes.
#include <doctest/doctest.h>

#include <random>

#include "src/base/files.h"
#include "src/export/check.h"
#include "src/formats/tflite/file.h"
#include "src/plan/planner.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

// y = Conv(`middle`(Conv(x))), on images whose axes all have one length.
Job ImageJob(const std::string& middle) {
  return {OnnxBytes(std::format(R"(g (float[N, 4, 4, 4] x) => (float[N, 4, 4, 4] y) {{
                      [first] a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = {}(a)  [last] y = Conv(b, v) }})",
                                middle),
                    RandomTensors({{"w", {4, 4, 3, 3}}, {"v", {4, 4, 1, 1}}}, 0, 0.2F)),
          RandomTensors({{"x", {64, 4, 4, 4}}}, 1)};
}

TEST_CASE("a .tflite from ONNX is NHWC, and its simulation keeps the source's layout and batch") {
  const Job job = ImageJob("Relu");
  for (const char* target : {"tflite", "tflite-micro"}) {
    INFO(target);

    const PlanResult result = job.Plan({{"target", target}, {"weight_bits", "8"}});

    const tflite::File file = tflite::ParseFile(result.model_files.at("model.tflite"));
    CHECK(std::ranges::count(file.graphs[0].operators, tflite::Op::TRANSPOSE,
                             &tflite::Operator::code) == 0);
    REQUIRE(result.plan.ports.size() == 2);
    CHECK(std::ranges::all_of(result.plan.ports, &PortPlan::transposed));
    CHECK(result.plan.measured->noise.at(0).second.value < 1e-3);
    CHECK(job.Sqnr(result, RandomTensors({{"x", {16, 4, 4, 4}}}, 9)) > 30);
  }
}

TEST_CASE("pins take the ONNX source's names, also for a tensor that the file copies") {
  const PlanResult result =
      ImageJob("Relu").Plan({{"target", "tflite"}, {"pin", "x=16"}, {"pin", "last=4"}});

  CHECK(result.profile.structure.grids[0].tensors[0] == "x/quantized");
  CHECK(WidthsOf(result.plan) == std::vector{8, 4, 16, 8, 8});
}

TEST_CASE("a pattern for layers catches no tensor that the conversion adds or fuses") {
  const Job job(OnnxBytes(R"(g (float[N, 3, 8, 8] x) => (float[N, 4, 4, 4] y) {
                    [conv] conv_sum = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
                    r = Relu(conv_sum)  y = Sigmoid(r) })",
                          RandomTensors({{"w", {4, 3, 3, 3}}})),
                RandomTensors({{"x", {16, 3, 8, 8}}}));

  const Plan plan =
      job.Plan({{"target", "tflite-micro"}, {"pin", "conv*=4"}, {"pin", "y=float"}}).plan;

  CHECK(WidthsOf(plan) == std::vector{4, 8, 8, kFloatBits});
}

TEST_CASE("indices are int32 for a microcontroller, and stay int64 in the simulation") {
  const Job job(OnnxBytes(R"(g (int64[N, 2] x) => (float[N, 4] y, int64[N] best) {
                    rows = Gather(table, x)  f = Flatten(rows)  y = MatMul(f, w)
                    best = ArgMax<axis = 1, keepdims = 0>(y) })",
                          RandomTensors({{"table", {5, 8}}, {"w", {16, 4}}})),
                {{"x", Tensor::Int64s({0, 1, 2, 3, 4, 0, 3, 1}).Reshaped({4, 2})}});

  const PlanResult result = job.Plan({{"target", "tflite-micro"}});

  CHECK(result.plan.ports.front().type == Type::kInt32);
  CHECK(result.plan.ports.back().type == Type::kInt32);
  const Tensors feed = {{"x", Tensor::Int64s({2, 3}).Reshaped({1, 2})}};
  const Tensor best = Session(result.model_files.at("model.onnx")).Run(feed).at("best");
  CHECK(best.bytes() == Session(job.model).Run(feed).at("best").bytes());
}

TEST_CASE("a float16 model gets a .tflite, and a simulation that takes float16") {
  const Tensors weights = {{"w", RandomTensor({4, 3, 1, 1}).Cast(Type::kFloat16)}};
  const Job job(
      OnnxBytes("g (float16[1, 3, 4, 4] x) => (float16[1, 4, 4, 4] y) { y = Conv(x, w) }", weights),
      RandomTensors({{"x", {32, 3, 4, 4}}}));

  const PlanResult result = job.Plan({{"target", "tflite-micro"}});

  CHECK(result.model_files.contains("model.tflite"));
  CHECK(job.Sqnr(result, {{"x", RandomTensor({1, 3, 4, 4}, 5, 0.5).Cast(Type::kFloat16)}}) > 25);
}

TEST_CASE("what the target cannot run is named before measuring, and a plan is still written") {
  struct Case {
    const char *op, *warning;
    bool has_tflite;
  };
  for (const Case& c : {Case{"Softsign", "cannot be written as TFLite: Softsign", false},
                        Case{"Sin", "SIN cannot run on integers", true}}) {
    INFO(c.op);
    const Job job = ImageJob(c.op);
    Request request = job.With({{"target", "tflite-micro"}});
    Names events;
    request.warn = [&](const std::string& warning) { events.push_back(warning); };

    const PlanResult result = PlanModel(request, [&](std::string_view stage, int, int) {
      if (stage.starts_with("Measuring")) events.emplace_back(stage);
    });

    CHECK(events.at(0).c_str() == doctest::Contains(c.warning));
    CHECK(result.plan.warnings.at(0) == events.at(0));
    CHECK(result.model_files.contains("model.onnx"));
    CHECK(result.model_files.contains("model.tflite") == c.has_tflite);
    CHECK(std::ranges::count(result.plan.violations, kFloatOperatorRule, &Violation::rule) ==
          c.has_tflite);
    const ScratchFolder scratch;
    WriteTogether(scratch / "out", FilesOf(result));
    const std::vector<Violation> found = CheckStoredPlan(scratch / "out", {});
    CHECK(std::ranges::count(found, "tflite_file", &Violation::rule) == !c.has_tflite);
  }
}

TEST_CASE("whole numbers lie exactly on their grid") {
  const Tensor pixels = RandomTensor({32, 8}, 0, 60);
  for (float& pixel : pixels.floats()) pixel = std::min(std::round(std::abs(pixel)), 255.0F);
  const Job job(OnnxBytes("g (float[N, 8] x) => (float[N, 4] y) { y = MatMul(x, w) }",
                          RandomTensors({{"w", {8, 4}}})),
                {{"x", pixels}});
  Plan plan;

  SUBCASE("at 16 bits, which have no zero point") {
    plan = job.Plan({{"target", "tflite-micro"}, {"activation_bits", "16"}}).plan;
  }
  SUBCASE("where the limit on multipliers lets ranges widen") {
    Request request = job.With({});
    request.target_file =
        job.Save("chip.json", R"({"extends": "tflite-micro", "most_multiplier": 0.1})");
    plan = PlanModel(request).plan;
  }

  const Quantizer& grid = plan.grids.at(0).quantizer;
  for (const float pixel : pixels.floats())
    CHECK(grid.Dequantize(grid.Quantize(pixel)) == doctest::Approx(pixel).epsilon(1e-5));
}

TEST_CASE("samples of several shapes get a warning in place of a .tflite") {
  Job job(OnnxBytes("g (float[1, 3, H, W] x) => (float[1, 4, H, W] y) { y = Conv(x, w) }",
                    RandomTensors({{"w", {4, 3, 1, 1}}})),
          RandomTensors({{"x", {16, 3, 4, 6}}}));
  CHECK(job.Plan({{"target", "tflite"}}).model_files.contains("model.tflite"));

  const PlanResult result = job.Plan({{"target", "tflite"}, {"shape", "1x3x6x4"}});

  CHECK_FALSE(result.model_files.contains("model.tflite"));
  CHECK(result.plan.warnings.at(0).c_str() == doctest::Contains("one fixed shape"));
}

TEST_CASE("a profile's estimates of flash and RAM follow the written file, at any mix of widths") {
  Job job(ReadFile(ExamplePath("model.onnx")), RandomTensors({{"image", {16, 1, 28, 28}}}));
  job.request.cache = job.folder / "cache";
  const OptionList common = {
      {"target", "tflite-micro"}, {"effort", "fast"}, {"activation_bits", "8,16"}};
  const Profile profile = job.Plan(common).profile;
  const Structure& structure = profile.structure;
  const Target target = TargetOf(profile.key);
  std::mt19937 random(0);
  for (int trial = 0; trial < 8; ++trial) {
    OptionList options = common;
    for (const Grid& grid : structure.grids)
      options.emplace_back("pin", grid.tensors[0] + (random() % 2 ? "=8" : "=16"));

    const Plan plan = job.Plan(options).plan;

    const Amounts estimates = CostModel{structure, target}.Totals(plan.allocation());
    CHECK(estimates.at(kFlash) / plan.totals.at(kFlash) == doctest::Approx(1).epsilon(0.1));
    CHECK(estimates.at(kRam) / plan.totals.at(kRam) == doctest::Approx(1).epsilon(0.15));
  }
}

// The rows of the arena have negative costs, and fall as a 4-bit weight widens.
TEST_CASE("the search under a cap on the arena finds what brute force does") {
  const OptionList options = {
      {"target", "tflite-micro"}, {"effort", "fast"}, {"activation_bits", "8,16"}};
  const Job job = SmallJob(32);
  const Profile profile = job.Plan(options).profile;
  const Target target = TargetOf(profile.key);
  const AllocationProblem problem =
      MakeProblem(profile, target, AllowFormats(profile.structure, target, job.With(options).goal));
  std::map<double, double> least_error;  // By arena, within a cap on the weights.
  const double weights = 0.8 * problem.Value(kWeights, problem.Highest());
  for (unsigned mask = 0; mask < 1U << problem.levels.size(); ++mask) {
    Choice choice;
    for (size_t t = 0; t < problem.levels.size(); ++t)
      choice.push_back(std::min<int>(mask >> t & 1, problem.levels[t].size() - 1));
    const auto is_legal = [&](const Row& pairing) { return pairing.Value(choice) <= 1; };
    if (problem.Value(kWeights, choice) > weights ||
        !std::ranges::all_of(problem.pairings, is_legal))
      continue;
    double& error = least_error.try_emplace(problem.Value(kRam, choice), INFINITY).first->second;
    error = std::min(error, problem.Value(kError, choice));
  }
  REQUIRE(least_error.size() > 2);

  const auto smallest = Search(problem, kRam, {{kWeights, weights}});
  CHECK(problem.Value(kRam, smallest.value().choice) == least_error.begin()->first);
  for (double best = INFINITY; const auto& [arena, error] : least_error) {
    best = std::min(best, error);
    const auto found = Search(problem, kError, {{kWeights, weights}, {kRam, arena}});
    CHECK(problem.Value(kError, found.value().choice) / best == doctest::Approx(1));
  }
}

TEST_CASE("Vela's flags in a target file are checked, and a server takes no path") {
  const auto chip = [](const std::string& vela) {
    return std::format(R"({{"extends": "ethos-u55", "vela": {{{}}}}})", vela);
  };
  CHECK_REJECTS(ReadTarget(chip(R"("optimise": "Speed")")), "Size or Performance");
  CHECK_REJECTS(ReadTarget(chip(R"("memory_mode": "a b")")), "'vela.memory_mode' must be");
  CHECK_REJECTS(ReadTarget(chip(R"("optimize": "Size")")), "no key 'vela.optimize'");

  Job job = ImageJob("Relu");
  job.request.target_file = job.Save("chip.json", chip(R"("config": "board.ini")"));
  job.request.read_external_data = false;
  CHECK_REJECTS(job.Plan(), "a server reads no 'vela.config'");
}

}  // namespace
}  // namespace quantplan
