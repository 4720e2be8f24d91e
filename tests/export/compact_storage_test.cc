// Tied tables, 16-bit block scales, and the files of plans that have very many of those.
#include <sys/resource.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "src/formats/onnx/onnx.h"
#include "src/measure/activation_statistics.h"
#include "src/measure/trials.h"
#include "src/pipeline/prepare.h"
#include "src/report/report.h"
#include "tests/support/checks.h"
#include "tests/support/decoder.h"

namespace quantplan {
namespace {

std::multiset<std::string> KernelsOfFile(const std::string& bytes) {
  const ScratchFolder scratch;
  const Session session(ReadOnnx(bytes), Session::Rewrites::kDefault, scratch / "rewritten.onnx");
  std::multiset<std::string> kernels;
  for (const Node& node : ListOnnxNodes(ReadFile(scratch / "rewritten.onnx")))
    kernels.insert(node.op);
  return kernels;
}

Job WideLayerJob(int64_t channels, float deviation = 1) {
  return {OnnxBytes("g (float[N, 64] x) => (float[N, M] y) { y = MatMul(x, w) }",
                    RandomTensors({{"w", {64, channels}}}, 0, deviation)),
          RandomTensors({{"x", {8, 64}}}, 1)};
}

TEST_CASE("a tied table is stored once, and no run dequantizes all of it") {
  const Tensors feed = WithoutMemory(TinyPrompts(2, 12, 1));
  const std::vector<std::pair<OptionList, double>> ways = {
      {{{"weight_bits", "4"}}, 4},
      {{{"weight_bits", "6"}}, 6},
      {{{"weight_bits", "7"}, {"activation_bits", "8"}}, 7},
      {{{"weight_bits", "8"}, {"activation_bits", "8"}}, 8}};
  for (const TinyHead head :
       {TinyHead::kTransposesTable, TinyHead::kCopyOfTable, TinyHead::kGemmOfTable}) {
    const Job job(TinyDecoder(head), TinyPrompts(8, 32));
    for (const auto& [options, bits] : ways) {
      CAPTURE(static_cast<int>(head));
      CAPTURE(bits);

      const PlanResult result = job.Plan(options);

      const std::string& file = result.model_files.at("model.onnx");
      const double table_bytes = kTinyWords * kTinyWidth * bits / 8;
      const double layer_bytes = 3 * kTinyWidth * kTinyWidth * bits / 8;
      CHECK(result.plan.weights.size() == 4);
      CHECK(static_cast<double>(file.size()) < layer_bytes + 1.5 * table_bytes);
      CHECK(job.Sqnr(result, feed) > 4 * bits - 6);
      const std::multiset<std::string> kernels = KernelsOfFile(file);
      if (bits == 4)
        CHECK(kernels.count("MatMulNBits") == (head == TinyHead::kGemmOfTable ? 3 : 4));
      if (bits < 7) CHECK_FALSE(kernels.contains("DequantizeLinear"));
    }
  }
  CHECK(InspectModel(Job(TinyDecoder(TinyHead::kOwn), TinyPrompts(2, 4)).request).weights.size() ==
        5);
}

TEST_CASE("gradients price a table for all its uses, as running the model does") {
  for (const TinyHead head : {TinyHead::kOwn, TinyHead::kTransposesTable, TinyHead::kGemmOfTable}) {
    const Job job(TinyDecoder(head), TinyPrompts(96, 8));
    const PlanningInputs inputs = Prepare(job.model, job.request, {});
    const AnalyzedModel& analyzed = inputs.analyzed;
    Effort effort = FindEffort("normal");
    effort.probes = 4;
    const Setting setting{inputs.target, effort};
    const Samples& samples = inputs.samples.calibration.fit;
    const Scorer scorer(
        inputs.outputs, Metric::kKl,
        GatherStatistics(analyzed, inputs.outputs, {.check = samples}, setting).outputs);
    const std::vector<Weight>& weights = analyzed.structure.weights;
    const auto table = std::ranges::find(weights, "table", &Weight::name) - weights.begin();
    Experiment forward{std::vector<Trials<WeightTrial>>(weights.size()),
                       std::vector<Trials<GridTrial>>(analyzed.structure.grids.size())};
    forward.weights[table] = {
        ProposeWeightTrials(analyzed, weights[table], {}, {}, {FormatOfWidth(7)}, setting),
        "unpriced"};
    Experiment adjoint = forward;

    ProbeForward(analyzed, scorer, samples, {}, forward);
    ProbeAdjoint(analyzed, Gradients(analyzed, scorer, {}), samples, setting, adjoint);

    CHECK(adjoint.weights[table].obstacle.empty());
    CHECK(adjoint.weights[table].all[0].error / forward.weights[table].all[0].error ==
          doctest::Approx(1).epsilon(0.12));
  }
}

TEST_CASE("block scales take 16 bits, unless the weights are out of float16's reach") {
  const OptionList options = {
      {"weight_bits", "4"}, {"block_size", "16"}, {"activation_bits", "float"}};
  for (const auto& [deviation, scale_bytes] : {std::pair(1.0F, 2), {1e-8F, 4}, {1e7F, 4}}) {
    const Job job = WideLayerJob(256, deviation);

    const PlanResult result = job.Plan(options);

    const std::string& file = result.model_files.at("model.onnx");
    const int64_t bytes = 256 * (64 / 2 + 4 * scale_bytes);
    CHECK(ReadOnnx(file).ConstantBytes() == bytes);
    CHECK(result.plan.totals.at(kFlash) == bytes);
    CHECK(KernelsOfFile(file) == std::multiset<std::string>{"MatMulNBits"});
    CHECK(job.Sqnr(result, RandomTensors({{"x", {8, 64}}}, 2)) > 17);
  }
}

TEST_CASE("very many block scales are kept in weights.npz, and the plan can still be edited") {
  const Job job = WideLayerJob(3200);
  const OptionList options = {
      {"weight_bits", "4,5"}, {"block_size", "2"}, {"activation_bits", "float"}};
  const PlanResult result = job.Plan(options);
  const Files files = FilesOf(result);
  WriteTogether(job.folder / "out", files);
  nlohmann::json plan = nlohmann::json::parse(files.at("plan.json"));

  CHECK(files.at("plan.json").size() + files.at("profile.json").size() < 20'000);
  CHECK(plan.at("format") == 2);
  CHECK(plan.at("tensors")[0].at("scale_array") == "scale/w");
  CHECK(ExportPlan(job.folder / "out", {}).files.at("model.onnx") == files.at("model.onnx"));
  const PlanResult replanned = PlanModel({.model = {job.folder / "out/profile.json"}});
  CHECK(replanned.plan.totals.at(kFlash) == result.plan.totals.at(kFlash));

  // No float16 is 0.3, so the file keeps these scales in 32 bits.
  const std::vector<float> scales(size_t{3200} * 32, 0.3F);
  plan["tensors"][0]["scale"] = scales;
  WriteFile(job.folder / "out/plan.json", plan.dump());
  const ExportResult edited = ExportPlan(job.folder / "out", job.request);
  CHECK(ValuesOf(ReadOnnx(edited.files.at("model.onnx")).constants.at("w/scale")) == scales);
}

TEST_CASE("a decoder's measurement is cached, with a warning if there is no room for it") {
  Job job(TinyDecoder(), TinyPrompts(8, 8));
  job.request.cache = job.folder / "cache";
  const auto has_warning = [](const PlanResult& result) {
    return std::ranges::any_of(result.plan.warnings, [](const std::string& warning) {
      return warning.starts_with("the measurement was not kept");
    });
  };
  // The entry takes about 1 MB, and every other file under half of that.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit little{600'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &little);
  const PlanResult without_room = job.Plan();
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  const PlanResult fresh = job.Plan();
  const PlanResult recalled = job.Plan();

  CHECK(has_warning(without_room));
  CHECK_FALSE(has_warning(fresh));
  CHECK_FALSE(fresh.plan.cached);
  CHECK(recalled.plan.cached);
  CHECK(recalled.model_files.at("model.onnx") == fresh.model_files.at("model.onnx"));
}

}  // namespace
}  // namespace quantplan
