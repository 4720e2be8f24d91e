#include "src/pipeline/build.h"

#include <algorithm>
#include <numeric>

#include "src/export/check.h"
#include "src/formats/onnx/onnx.h"
#include "src/recover/recover.h"
#include "src/store/stored_plan.h"

namespace quantplan {

CandidateBuilder::Built& CandidateBuilder::Build(const Plan& plan) {
  const auto [entry, is_new] = built_.try_emplace(plan.Bits(), plan);
  Built& built = entry->second;
  if (!is_new) return built;
  const Samples& check = inputs_.calibration.check;
  // A refit costs most of a round, so one that has never helped this model is not tried for long.
  Effort effort = setting_.effort;
  effort.refit &= refits_dropped_ < std::ssize(built_) - 1 ||
                  refits_dropped_ < effort.RoundsToImprove(inputs_.analyzed) / 2;
  if (effort.refit && check_outputs_.empty()) {
    check_outputs_.resize(check.size());
    setting_.workers.For(check.size(),
                         [&](int i) { check_outputs_[i] = reference_.Run(check[i]); });
  }
  const auto error = [&](const Plan& settled, const std::vector<RoundedWeights>& rounded) {
    const AnalyzedModel& analyzed = inputs_.analyzed;
    const Session quantized(ToQdq(
        analyzed.model, analyzed.structure, settled,
        CollectParameters(analyzed.model, analyzed.structure, settled, setting_.target, rounded)));
    double sum = 0;
    for (int i = 0; i < check.size(); ++i)
      sum += measurement_.scorer.Error(check_outputs_[i], quantized.Run(check[i]));
    return sum;
  };
  built.rounded =
      Recover(inputs_.analyzed, measurement_, inputs_.calibration,
              {setting_.target, effort, setting_.seed, setting_.workers}, built.plan, error);
  refits_dropped_ += std::ranges::count(built.plan.weights, "refitted", &WeightPlan::method) == 0;
  return built;
}

Parameters CandidateBuilder::ParametersOf(const Built& built) const {
  const AnalyzedModel& analyzed = inputs_.analyzed;
  return CollectParameters(analyzed.model, analyzed.structure, built.plan, setting_.target,
                           built.rounded);
}

Session CandidateBuilder::Load(const Built& built) const {
  return Session(
      ToQdq(inputs_.analyzed.model, inputs_.analyzed.structure, built.plan, ParametersOf(built)));
}

std::optional<Session> CandidateBuilder::LoadUnrounded(const Built& built) const {
  const AnalyzedModel& analyzed = inputs_.analyzed;
  const std::optional<Classes>& classes = inputs_.outputs.classes;
  for (size_t g = 0; classes && g < built.plan.grids.size(); ++g) {
    const Grid& grid = analyzed.structure.grids[g];
    if (grid.fixed != "Softmax" || std::ranges::count(grid.tensors, classes->output) == 0) continue;
    Plan plan = built.plan;
    plan.grids[g] = {};
    return Session(ToQdq(analyzed.model, analyzed.structure, plan, ParametersOf(built)));
  }
  return std::nullopt;
}

double CandidateBuilder::Error(const Plan& plan) {
  const std::optional<Session> unrounded = LoadUnrounded(Build(plan));
  const Session quantized = unrounded ? *unrounded : Load(Build(plan));
  const Samples& check = inputs_.calibration.check;
  const Samples fit = inputs_.calibration.fit.First(3 * check.size());
  // Layers are fitted to the samples and a table is not, so only unseen ones judge between them.
  const bool unseen_only = inputs_.analyzed.structure.DominantTable() != kNone;
  std::vector<double> errors(check.size() + (unseen_only ? 0 : fit.size()));
  setting_.workers.For(static_cast<int>(errors.size()), [&](int i) {
    const Tensors feed = i < check.size() ? check[i] : fit[i - check.size()];
    errors[i] = measurement_.scorer.Error(reference_.Run(feed), quantized.Run(feed));
  });
  return std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(errors.size());
}

void CandidateBuilder::Verify(Plan& plan) {
  Built& built = Build(plan);
  if (!built.plan.measured) {
    const Session quantized = Load(built);
    const std::optional<Session> unrounded = LoadUnrounded(built);
    if (unrounded)
      built.plan.notes.emplace_back("KL is measured before the integer Softmax rounds its result.");
    const auto measure = [&](const Samples& samples, const std::vector<int64_t>& labels) {
      return MeasureAccuracy(reference_, quantized, measurement_.scorer, samples, labels,
                             inputs_.verified_on != "eval", setting_.workers, unrounded);
    };
    Accuracy& accuracy = built.plan.measured.emplace(measure(inputs_.verification, inputs_.labels));
    // A handful of held-out samples may miss the hard cases that the others hold.
    if (inputs_.held_out_a_quarter && accuracy.samples < kFewSamples) {
      const Calibration& calibration = inputs_.calibration;
      const int checks = calibration.check.size();
      const Accuracy others = measure(
          {checks + std::min(calibration.fit.size(), kFewSamples / 2),
           [&](int i) { return i < checks ? calibration.check[i] : calibration.fit[i - checks]; }},
          {});
      for (size_t i = 0; i < accuracy.noise.size(); ++i) {
        accuracy.noise[i].second.bound =
            std::max(accuracy.noise[i].second.bound, others.noise[i].second.value);
      }
    }
  }
  // The errors stay the plan's own: the profile may have been corrected since the build.
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const double error = plan.weights[w].error;
    (plan.weights[w] = built.plan.weights[w]).error = error;
  }
  plan.grids = built.plan.grids;
  plan.biases = built.plan.biases;
  plan.notes = built.plan.notes;
  plan.measured = built.plan.measured;
  plan.measured_on = inputs_.verified_on;
}

std::map<std::string, std::string> CandidateBuilder::Finish(Plan& plan) {
  setting_.workers.Report("Writing", 0, 1);
  const Model& model = inputs_.analyzed.model;
  const Structure& structure = inputs_.analyzed.structure;
  const Target& target = setting_.target;
  const Parameters parameters = ParametersOf(Build(plan));
  built_.clear();
  plan.violations = CheckPlan(structure, plan, target, &parameters);
  std::map<std::string, std::string> files =
      ModelFiles(model, measurement_.profile, plan, parameters, target);
  std::string_view written;
  if (inputs_.blueprint) {
    written = files["model.tflite"] =
        tflite::Write(*inputs_.blueprint, model, structure, plan, parameters);
  }
  files["weights.npz"] = WeightsNpz(model, measurement_.profile, plan, parameters, written);
  if (!plan.converters.empty()) {
    files["histograms.json"] =
        TileHistograms(model, structure, plan, parameters, inputs_.calibration.check);
  } else if (target.file_format == "onnx" &&
             (target.stores_implied_constants || target.writes_packed_weights)) {
    plan.kernels =
        FindKernels(ToQdq(model, structure, plan, parameters, target.deploys_onnx()), structure);
    plan.timed = true;
  }
  setting_.workers.Report("Writing", 1, 1);
  return files;
}

}  // namespace quantplan
