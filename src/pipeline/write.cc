#include "src/pipeline/write.h"

#include <algorithm>
#include <format>

#include "src/export/check.h"
#include "src/formats/onnx/onnx.h"
#include "src/formats/onnx/qdq.h"
#include "src/pipeline/deploy.h"
#include "src/pipeline/evaluate.h"
#include "src/plan/left_in_float.h"

namespace quantplan {
namespace {

constexpr double kSecondsToReport = 0.1;

double OnnxFileBytes(const Files& files) {
  const size_t external = files.contains(kExternalFile) ? files.at(kExternalFile).size() : 0;
  return static_cast<double>(files.at("model.onnx").size() + external);
}

// Adds the .tflite files, and puts what they really take in place of the plan's estimates.
void AddTflite(const PlanningInputs& inputs, const Parameters& parameters, Plan& plan,
               Files& files) {
  Deployed deployed = Deploy(inputs, plan, parameters);
  files["model.tflite"] = std::move(deployed.tflite);
  if (!deployed.compiled.empty()) files[tflite::kVelaFile] = std::move(deployed.compiled);
  for (const auto& [size, amount] : deployed.sizes) plan.totals[size] = amount;
  plan.ports = deployed.ports;
  plan.memory = deployed.memory;
  if (deployed.vela_error.empty()) return;
  plan.warnings.push_back(
      std::format("Vela failed, so flash and RAM are estimates: {}. It was run as: {}",
                  deployed.vela_error, tflite::VelaCommand(inputs.target.vela)));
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

// Without a limit on accuracy, nothing else would stop such a plan.
void WarnOfLostOutputs(Plan& plan) {
  constexpr double kMostlyNoise = 0.5;  // 3 dB.
  if (!plan.measured) return;
  const auto& parts = plan.measured->noise;
  const auto lost = std::ranges::find_if(
      parts, [](const auto& part) { return part.second.value > kMostlyNoise; });
  if (lost == parts.end()) return;
  plan.warnings.push_back(std::format(
      "in the written model, '{}' is mostly noise. A limit such as --min-sqnr 20 would keep it, or "
      "say why no plan can.",
      lost->first));
}

void PutFirstWarnings(const Profile& profile, Plan& plan) {
  Names first = profile.first_warnings;
  if (plan.feasible()) {
    if (const auto warning = WarnOfFloatConstants(profile, plan)) first.push_back(*warning);
  }
  plan.warnings.insert(plan.warnings.begin(), first.begin(), first.end());
  plan.first_warnings = first.size();
}

// Integer inputs and outputs are left float, so that both models take the same feed. A decoder's
// weights are left unpacked, which saves memory and changes no kernel.
Model ModelToTime(const PlanningInputs& inputs, const Candidate& candidate) {
  const AnalyzedModel& analyzed = inputs.analyzed;
  const Parameters parameters = ParametersOf(inputs, candidate);
  const WeightSigns signs = SignsFor(inputs.target);
  if (analyzed.is_decoder) return ModelToRun(inputs, candidate.plan, parameters, signs);
  return ToCompactQdq(analyzed.model, analyzed.structure, candidate.plan, parameters, signs, false);
}

}  // namespace

Files RunnableFiles(const PlanningInputs& inputs, const Profile& profile,
                    const Candidate& candidate) {
  const Parameters parameters = ParametersOf(inputs, candidate);
  if (inputs.blueprint) return {{"model.tflite", WriteTflite(inputs, candidate.plan, parameters)}};
  return ModelFiles(inputs.analyzed.model, profile, candidate.plan, parameters, inputs.target);
}

Amounts WrittenSizes(const PlanningInputs& inputs, const Profile& profile,
                     const Candidate& candidate) {
  const Parameters parameters = ParametersOf(inputs, candidate);
  if (inputs.blueprint) return Deploy(inputs, candidate.plan, parameters).sizes;
  const Files files =
      ModelFiles(inputs.analyzed.model, profile, candidate.plan, parameters, inputs.target);
  return {{kFileSize, OnnxFileBytes(files)}};
}

Timing TimeWritten(const PlanningInputs& inputs, const Candidate& candidate, double budget) {
  constexpr auto kTimed = Session::Rewrites::kTimed;
  const Session quantized(ModelToTime(inputs, candidate), kTimed);
  const Session in_float =
      inputs.has_fused_sum ? Session(inputs.analyzed.model, kTimed) : inputs.LoadSource(kTimed);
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

  Files files = ModelFiles(model, profile, plan, parameters, target);
  plan.totals[kFileSize] = OnnxFileBytes(files);
  plan.totals_in_float[kFileSize] = SourceBytes(inputs);
  if (inputs.blueprint) AddTflite(inputs, parameters, plan, files);
  files["weights.npz"] = WeightsNpz(model, profile, plan, parameters, files);

  if (!plan.converters.empty()) {
    files["histograms.json"] =
        TileHistograms(model, structure, plan, parameters, inputs.samples.calibration.check);
  } else if (target.file_format == "onnx" && !IsOtherRuntime(target.runtime) &&
             (target.stores_implied_constants || target.writes_packed_weights)) {
    plan.kernels = FindKernels(ModelToRun(inputs, plan, parameters, SignsFor(target)), structure);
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
  PutFirstWarnings(profile, plan);
  if (!target.caveat.empty()) plan.notes.push_back(target.caveat);
  if (!plan.feasible()) return;
  WarnOfLostOutputs(plan);
  if (!target.has_times()) SayIfDequantized(profile.structure, target, plan);
  if (!plan.measured && profile.structure.on_microcontroller())
    plan.notes.emplace_back("Flash and RAM are estimates until the plan is made from the model.");
  if (!plan.measured && !profile.structure.deployment && target.tflite_runtime != "litert") {
    plan.notes.emplace_back(
        "This profile describes no .tflite file, so flash and RAM count only constants and "
        "tensors.");
  }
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
