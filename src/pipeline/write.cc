#include "src/pipeline/write.h"

#include <algorithm>
#include <format>

#include "src/export/check.h"
#include "src/formats/onnx/qdq.h"
#include "src/pipeline/evaluate.h"

namespace quantplan {

Files WriteModel(const PlanningInputs& inputs, const Profile& profile, Candidate& candidate) {
  inputs.workers.Report("Writing", 0, 1);
  const Model& model = inputs.analyzed.model;
  const Structure& structure = inputs.analyzed.structure;
  const Target& target = inputs.target;
  Plan& plan = candidate.plan;
  const Parameters parameters =
      CollectParameters(model, structure, plan, target, candidate.rounded);
  plan.violations = CheckPlan(structure, plan, target, &parameters);
  if (FinalSoftmaxGrid(inputs, plan) != kNone)
    plan.notes.emplace_back("KL is measured before the integer Softmax rounds its result.");

  Files files = ModelFiles(model, profile, plan, parameters, target);
  std::string flatbuffer;
  if (inputs.blueprint) {
    flatbuffer = tflite::Write(*inputs.blueprint, model, structure, plan, parameters);
    files["model.tflite"] = flatbuffer;
  } else if (target.file_format == "tflite") {
    plan.notes.emplace_back(
        "No .tflite is written for an ONNX model: model.onnx simulates the plan.");
  }
  files["weights.npz"] = WeightsNpz(model, profile, plan, parameters, flatbuffer);

  if (!plan.converters.empty()) {
    files["histograms.json"] =
        TileHistograms(model, structure, plan, parameters, inputs.samples.calibration.check);
  } else if (target.file_format == "onnx" &&
             (target.stores_implied_constants || target.writes_packed_weights)) {
    plan.kernels =
        FindKernels(ToQdq(model, structure, plan, parameters, SignsFor(target)), structure);
    plan.timed = true;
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
  const auto slow = [&](const Layer& layer) {
    return plan.weights[layer.weight].format.bits == 4 && !plan.grids[layer.input_grid].is_float();
  };
  if (target.deploys_onnx() && std::ranges::any_of(profile.structure.layers, slow)) {
    plan.notes.emplace_back(
        "ONNX Runtime computes layers with 4-bit weights in float. For speed rather than size, "
        "pass --weight-bits 8.");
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
