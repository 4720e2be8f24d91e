// Accuracy limits hold on fresh samples, and the plan says so when it cannot promise that.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

#include "src/data/npy.h"
#include "src/formats/onnx/onnx.h"
#include "src/report/report.h"
#include "src/report/summary.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

constexpr int64_t kFeatures = 16;

Tensors Gaussian(int64_t count, unsigned seed) {
  return RandomTensors({{"x", {count, kFeatures}}}, seed);
}

// The rows of Gaussian(1000, 1) from `first` to `end`, each `copies` times.
Tensors PoolRows(int64_t first, int64_t end, int copies = 1) {
  const Tensor pool = Gaussian(1000, 1).at("x");
  const std::span<const float> rows =
      pool.floats().subspan(first * kFeatures, (end - first) * kFeatures);
  std::vector<float> values;
  for (int i = 0; i < copies; ++i) values.insert(values.end(), rows.begin(), rows.end());
  return {{"x", FloatTensor({copies * (end - first), kFeatures}, values)}};
}

std::string Perceptron(unsigned seed, float deviation = 0.3F) {
  const int64_t hidden = 16 + 8 * (seed % 4);
  return OnnxBytes(
      R"(g (float[N, 16] x) => (float[N, 6] y) {
      a = Gemm(x, u, b)  r = Relu(a)  c = MatMul(r, v)  s = Relu(c)  z = MatMul(s, w)  y = Softmax(z) })",
      RandomTensors(
          {{"u", {kFeatures, hidden}}, {"b", {hidden}}, {"v", {hidden, 24}}, {"w", {24, 6}}}, seed,
          deviation));
}

constexpr int kFreshSamples = 5000;

std::vector<float> FreshOutputs(const std::string& model) {
  return ValuesOf(Session(model).Run(Gaussian(kFreshSamples, 1000)).at("y"));
}

bool HoldsOnFreshSamples(const Job& job, const PlanResult& result, const std::string& name,
                         double limit) {
  const std::vector<float> want = FreshOutputs(job.model);
  const std::vector<float> got = FreshOutputs(result.model_files.at("model.onnx"));
  double kl = 0, signal = 0, noise = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    kl += want[i] * std::log(double{want[i]} / got[i]) / kFreshSamples;
    signal += std::pow(want[i], 2);
    noise += std::pow(want[i] - got[i], 2);
  }
  return name == "max_kl" ? kl <= limit : 10 * std::log10(signal / noise) >= limit;
}

bool Mentions(const Names& sentences, std::string_view words) {
  return std::ranges::any_of(
      sentences, [&](const std::string& s) { return s.find(words) != std::string::npos; });
}

TEST_CASE("accuracy limits hold on fresh samples for nearly all random perceptrons") {
  constexpr int kModels = 14;
  for (const auto& [name, limit] :
       OptionList{{"min_sqnr", "30"}, {"min_sqnr", "45"}, {"max_kl", "3e-5"}}) {
    CAPTURE(limit);
    int held = 0;
    for (unsigned seed = 0; seed < kModels; ++seed) {
      const Job job(Perceptron(seed), Gaussian(256, 100 + seed));

      const PlanResult result = job.Plan({{name, limit}});

      REQUIRE(result.plan.feasible());
      held += HoldsOnFreshSamples(job, result, name, std::stod(limit));
    }
    CHECK(held >= 0.85 * kModels);
  }
}

TEST_CASE("a written model gives a sample the same outputs alone as in a large batch") {
  constexpr int kRows = 100;
  const Job job(Perceptron(1), Gaussian(32, 1));
  const PlanResult result = job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}});
  const Session session(result.model_files.at("model.onnx"));
  std::vector<float> alone;
  for (int row = 0; row < kRows; ++row)
    std::ranges::copy(ValuesOf(session.Run(PoolRows(row, row + 1)).at("y")),
                      std::back_inserter(alone));

  const Tensor together = session.Run(PoolRows(0, kRows)).at("y");

  CHECK(LargestDifference(together, FloatTensor({kRows, 6}, alone)) < 1e-5);
}

TEST_CASE("16-bit activations leave room for values beyond the samples") {
  const Job job(Perceptron(0), Gaussian(32, 1));

  const PlanResult result = job.Plan({{"weight_bits", "16"}, {"activation_bits", "16"}});

  // Ranges that end at the samples' own extremes give about 35 dB.
  CHECK(job.Sqnr(result, Gaussian(5000, 2)) > 65);
}

TEST_CASE("a long residual connection pays for its headroom once, not at every block") {
  constexpr int kBlocks = 300;
  std::string nodes = "x0 = Identity(x)";
  Shapes shapes = {{"head", {kFeatures, 4}}};
  for (int i = 0; i < kBlocks; ++i) {
    nodes += std::format(" a{0} = MatMul(x{0}, w{0})  x{1} = Add(x{0}, a{0})", i, i + 1);
    shapes[std::format("w{}", i)] = {kFeatures, kFeatures};
  }
  const std::string text = std::format(
      "g (float[N, 16] x) => (float[N, 4] y) {{ {} y = MatMul(x{}, head) }}", nodes, kBlocks);
  const Job job(OnnxBytes(text, RandomTensors(shapes, 0, 0.005F)), Gaussian(32, 1));

  const PlanResult result = job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}});

  // Each block rounds values of variance 1. Grids of 4 deviations a side would be ample.
  const double step = 8.0 / 255;
  const double noise_of_ample_grids = kBlocks * step * step / 12;
  CHECK(job.Sqnr(result, Gaussian(2000, 2)) > -10 * std::log10(noise_of_ample_grids));
}

TEST_CASE("narrow weights are kept from a kernel that would round their wide input") {
  const Job job(Perceptron(0), Gaussian(32, 1));
  const auto is_storage_only = [&](const char* activation_bits) {
    const PlanResult result =
        job.Plan({{"weight_bits", "8"}, {"activation_bits", activation_bits}});
    return ReadOnnx(result.model_files.at("model.onnx")).graph.Producer("v")->Is("Mul");
  };
  CHECK(is_storage_only("16"));
  CHECK(is_storage_only("float"));
  CHECK_FALSE(is_storage_only("8"));
}

TEST_CASE("repeating the samples changes nothing, and too few give an estimate that says so") {
  const PlanResult once = Job(Perceptron(1), PoolRows(0, 20)).Plan({{"min_sqnr", "25"}});

  const PlanResult repeated = Job(Perceptron(1), PoolRows(0, 20, 16)).Plan({{"min_sqnr", "25"}});

  CHECK(repeated.model_files.at("model.onnx") == once.model_files.at("model.onnx"));
  const auto measured =
      nlohmann::json::parse(PlanJson(repeated.profile, repeated.plan))["accuracy"]["measured"];
  CHECK(measured["samples"] == 5);
  CHECK(measured["kind"] == "estimate");
  CHECK(measured["samples_for_bound"] == 64);
  CHECK(Mentions(repeated.plan.warnings,
                 "an estimate, with a margin of at most 1 dB. A bound needs 64"));
  for (const std::string& text : {ReportHtml(repeated.profile, repeated.plan),
                                  ToText(Summarize(repeated.profile, repeated.plan))}) {
    CHECK(text.find("Estimate") != std::string::npos);
    CHECK(text.find("90% bound") == std::string::npos);
  }
}

TEST_CASE("one sample many times over still gives a plan, as an estimate") {
  const Plan plan = Job(Perceptron(1), PoolRows(0, 1, 300)).Plan({{"min_sqnr", "25"}}).plan;

  CHECK(plan.measured->evidence.source == Evidence::kCalibration);
  CHECK(Mentions(plan.warnings, "and there are 0"));
}

TEST_CASE("a sample that is in both --calib and --eval lands on one side") {
  const auto check = [](int64_t first, int64_t end, int calibrated, int judged) {
    Job job(Perceptron(2), PoolRows(0, 256));
    job.request.eval = job.Save("eval.npz", WriteNpz(PoolRows(first, end, 2)));

    const PlanResult result = job.Plan({{"min_sqnr", "25"}});

    CHECK(result.profile.key.samples == calibrated);
    CHECK(result.plan.measured->evidence.samples == judged);
    CHECK(result.plan.measured->evidence.is_estimate() == (judged < 64));
  };
  check(256, 356, 256, 100);
  check(216, 316, 216, 100);
  check(0, 256, 192, 64);
  check(0, 10, 246, 10);
}

TEST_CASE("the profile and its cache entry are the same whatever the limits") {
  Job job = SmallJob();
  const std::string unlimited = WriteProfile(job.Plan({{"metric", "kl"}}).profile);
  const std::vector<OptionList> limits = {
      {{"max_weights", "55%"}}, {{"max_kl", "0.003"}}, {{"min_sqnr", "50"}, {"metric", "kl"}}};
  for (const OptionList& options : limits)
    CHECK(WriteProfile(job.Plan(options).profile) == unlimited);

  job.request.cache = job.folder / "cache";
  for (const OptionList& options : limits) {
    const PlanResult result = job.Plan(options);
    CHECK(result.plan.cached == (options != limits[0]));
    CHECK(WriteProfile(result.profile) == unlimited);
  }
}

TEST_CASE("samples that the model is sure of get a warning that says what was done") {
  const auto warnings = [](float deviation) {
    return Job(Perceptron(3, deviation), Gaussian(256, 1)).Plan({{"max_kl", "0.05"}}).plan.warnings;
  };
  CHECK(Mentions(warnings(3), "softened by a temperature"));
  CHECK(warnings(0.3F).empty());
}

}  // namespace
}  // namespace quantplan
