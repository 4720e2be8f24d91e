#include "src/pipeline/write.h"

#include <algorithm>
#include <format>

#include "src/export/check.h"
#include "src/formats/onnx/onnx.h"
#include "src/formats/onnx/qdq.h"
#include "src/pipeline/evaluate.h"

namespace quantplan {
namespace {

constexpr double kSecondsToReport = 0.1;

Files QuantizedFiles(const PlanningInputs& inputs, const Profile& profile, const Plan& plan,
                     const Parameters& parameters) {
  const AnalyzedModel& analyzed = inputs.analyzed;
  Files files = ModelFiles(analyzed.model, profile, plan, parameters, inputs.target);
  if (inputs.blueprint)
    files["model.tflite"] =
        tflite::Write(*inputs.blueprint, analyzed.model, analyzed.structure, plan, parameters);
  return files;
}

double ModelBytes(const Files& files) {
  const auto bytes = [&](const char* name) {
    return files.contains(name) ? files.at(name).size() : 0;
  };
  return static_cast<double>(files.contains("model.tflite")
                                 ? bytes("model.tflite")
                                 : bytes("model.onnx") + bytes(kExternalFile));
}

double SourceBytes(const PlanningInputs& inputs) {
  uintmax_t bytes = inputs.model_bytes.size();
  if (inputs.source) {
    for (const std::filesystem::path& path : inputs.source->external_files)
      bytes += std::filesystem::file_size(path);
  }
  return static_cast<double>(bytes);
}

// Without a cost model, the runtime's own choice of kernels shows where a target costs time.
void SayIfDequantized(const Structure& structure, const Target& target, Plan& plan) {
  int layers = 0;
  for (size_t l = 0; l < plan.kernels.size(); ++l)
    layers += !plan.kernels[l].is_integer && !plan.grids[structure.layers[l].input_grid].is_float();
  if (layers == 0) return;
  // A file that only simulates the plan is not meant to be fast.
  Names& messages = target.deploys_onnx() ? plan.warnings : plan.notes;
  messages.push_back(std::format(
      "ONNX Runtime converts {} of the layers back to float in every run, which is slower than "
      "the float model. The target onnx plans for its time.",
      layers));
}

}  // namespace

double WrittenBytes(const PlanningInputs& inputs, const Profile& profile,
                    const Candidate& candidate) {
  return ModelBytes(
      QuantizedFiles(inputs, profile, candidate.plan, ParametersOf(inputs, candidate)));
}

// Integer inputs and outputs are left float, so that both models take the same feed.
Timing TimeWritten(const PlanningInputs& inputs, const Candidate& candidate, double budget) {
  constexpr auto kTimed = Session::Rewrites::kTimed;
  const Session in_float = inputs.LoadSource(kTimed);
  const Session quantized(
      ToCompactQdq(inputs.analyzed.model, inputs.analyzed.structure, candidate.plan,
                   ParametersOf(inputs, candidate), SignsFor(inputs.target), false),
      kTimed);
  return TimeSideBySide(in_float, quantized, inputs.sizing_feed, budget);
}

void RecordTiming(const Timing& timing, Plan& plan) {
  plan.measured->seconds = timing.seconds;
  plan.measured->float_seconds = timing.float_seconds;
  plan.timed = true;
}

Files WriteModel(const PlanningInputs& inputs, const Profile& profile, Candidate& candidate) {
  inputs.workers.Report("Writing", 0, 1);
  const Model& model = inputs.analyzed.model;
  const Structure& structure = inputs.analyzed.structure;
  const Target& target = inputs.target;
  Plan& plan = candidate.plan;
  const Parameters parameters = ParametersOf(inputs, candidate);
  plan.violations = CheckPlan(structure, plan, target, &parameters);
  if (FinalSoftmaxGrid(inputs, plan) != kNone)
    plan.notes.emplace_back("KL is measured before the integer Softmax rounds its result.");

  Files files = QuantizedFiles(inputs, profile, plan, parameters);
  plan.totals[kFileSize] = ModelBytes(files);
  plan.totals_in_float[kFileSize] = SourceBytes(inputs);
  if (!inputs.blueprint && target.file_format == "tflite") {
    plan.notes.emplace_back(
        "No .tflite is written for an ONNX model: model.onnx simulates the plan.");
  }
  const std::string flatbuffer = inputs.blueprint ? files.at("model.tflite") : "";
  files["weights.npz"] = WeightsNpz(model, profile, plan, parameters, flatbuffer);

  if (!plan.converters.empty()) {
    files["histograms.json"] =
        TileHistograms(model, structure, plan, parameters, inputs.samples.calibration.check);
  } else if (target.file_format == "onnx" && !IsOtherRuntime(target.runtime) &&
             (target.stores_implied_constants || target.writes_packed_weights)) {
    plan.kernels =
        FindKernels(ToQdq(model, structure, plan, parameters, SignsFor(target)), structure);
    if (!plan.timed) RecordTiming(TimeWritten(inputs, candidate, kSecondsToReport), plan);
  }
  inputs.workers.Report("Writing", 1, 1);
  return files;
}

void AddMessages(const Profile& profile, const Target& target, Plan& plan) {
  plan.notes.insert(plan.notes.begin(), profile.notes.begin(), profile.notes.end());
  plan.warnings.insert(plan.warnings.end(), profile.warnings.begin(), profile.warnings.end());
  for (const Violation& violation : plan.violations)
    plan.warnings.push_back("the plan is not legal: " + Describe(violation));
  if (!plan.feasible()) return;
  if (!target.has_times()) SayIfDequantized(profile.structure, target, plan);
  if (IsOtherRuntime(target.runtime)) {
    plan.notes.push_back(std::format(
        "The file follows the rules of the target {}, and was not run there: its accuracy is that "
        "of the same integers in ONNX Runtime.",
        target.name));
  }
  if (const size_t digital = profile.structure.layers.size() - plan.converters.size();
      target.tiles.rows > 0 && digital > 0) {
    plan.notes.push_back(
        std::format("{} of the layers are not split into tiles: they are transposed, or no "
                    "gradient reaches them.",
                    digital));
  }
}

void WarnOfSureSamples(const Profile& profile, const Goal& goal, Plan& plan) {
  if (profile.temperature == 1 || !goal.NeedsClasses()) return;
  plan.warnings.push_back(
      std::format("the model is almost sure of every calibration sample, as of those it was "
                  "trained on, and that hides error. "
                  "So the limit was held to probabilities softened by a temperature of {:.2g}, as "
                  "if it were less sure. "
                  "That is a correction and no proof: give unseen samples with --eval.",
                  profile.temperature));
}

}  // namespace quantplan
