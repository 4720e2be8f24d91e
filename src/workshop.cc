#include "src/workshop.h"

#include <algorithm>
#include <numeric>

#include "src/export/check.h"
#include "src/export/stored.h"
#include "src/model/onnx_file.h"
#include "src/recover/recover.h"

namespace quantplan {

Workshop::Built& Workshop::Build(const Plan& plan) {
  const auto [entry, is_new] = built_.try_emplace(plan.Bits(), plan);
  Built& built = entry->second;
  if (!is_new) return built;
  const Samples& check = study_.calibration.check;
  // A refit costs most of a round, so one that has never helped this model is not tried for long.
  Effort effort = setting_.effort;
  effort.refit &= refits_dropped_ < std::ssize(built_) - 1 ||
                  refits_dropped_ < effort.RoundsToImprove(study_.subject) / 2;
  if (effort.refit && check_outputs_.empty()) {
    check_outputs_.resize(check.size());
    setting_.workers.For(check.size(),
                         [&](int i) { check_outputs_[i] = reference_.Run(check[i]); });
  }
  const auto error = [&](const Plan& settled, const std::vector<RoundedWeights>& rounded) {
    const Subject& subject = study_.subject;
    const Session quantized(ToQdq(
        subject.model, subject.structure, settled,
        CollectParameters(subject.model, subject.structure, settled, setting_.target, rounded)));
    double sum = 0;
    for (int i = 0; i < check.size(); ++i)
      sum += measurement_.scorer.Error(check_outputs_[i], quantized.Run(check[i]));
    return sum;
  };
  built.rounded =
      Recover(study_.subject, measurement_, study_.calibration,
              {setting_.target, effort, setting_.seed, setting_.workers}, built.plan, error);
  refits_dropped_ += std::ranges::count(built.plan.weights, "refitted", &WeightPlan::method) == 0;
  return built;
}

Parameters Workshop::ParametersOf(const Built& built) const {
  const Subject& subject = study_.subject;
  return CollectParameters(subject.model, subject.structure, built.plan, setting_.target,
                           built.rounded);
}

Session Workshop::Load(const Built& built) const {
  return Session(
      ToQdq(study_.subject.model, study_.subject.structure, built.plan, ParametersOf(built)));
}

std::optional<Session> Workshop::LoadUnrounded(const Built& built) const {
  const Subject& subject = study_.subject;
  const std::optional<Classes>& classes = study_.outputs.classes;
  for (size_t g = 0; classes && g < built.plan.grids.size(); ++g) {
    const Grid& grid = subject.structure.grids[g];
    if (grid.fixed != "Softmax" || std::ranges::count(grid.tensors, classes->output) == 0) continue;
    Plan plan = built.plan;
    plan.grids[g] = {};
    return Session(ToQdq(subject.model, subject.structure, plan, ParametersOf(built)));
  }
  return std::nullopt;
}

double Workshop::Error(const Plan& plan) {
  const std::optional<Session> unrounded = LoadUnrounded(Build(plan));
  const Session quantized = unrounded ? *unrounded : Load(Build(plan));
  const Samples& check = study_.calibration.check;
  const Samples fit = study_.calibration.fit.First(3 * check.size());
  // Layers are fitted to the samples and a table is not, so only unseen ones judge between them.
  const bool unseen_only = study_.subject.structure.DominantTable() != kNone;
  std::vector<double> errors(check.size() + (unseen_only ? 0 : fit.size()));
  setting_.workers.For(static_cast<int>(errors.size()), [&](int i) {
    const Tensors feed = i < check.size() ? check[i] : fit[i - check.size()];
    errors[i] = measurement_.scorer.Error(reference_.Run(feed), quantized.Run(feed));
  });
  return std::accumulate(errors.begin(), errors.end(), 0.0) / static_cast<double>(errors.size());
}

void Workshop::Verify(Plan& plan) {
  Built& built = Build(plan);
  if (!built.plan.measured) {
    const Session quantized = Load(built);
    const std::optional<Session> unrounded = LoadUnrounded(built);
    if (unrounded)
      built.plan.notes.emplace_back("KL is measured before the integer Softmax rounds its result.");
    const auto measure = [&](const Samples& samples, const std::vector<int64_t>& labels) {
      return MeasureAccuracy(reference_, quantized, measurement_.scorer, samples, labels,
                             study_.verified_on != "eval", setting_.workers, unrounded);
    };
    Accuracy& accuracy = built.plan.measured.emplace(measure(study_.verification, study_.labels));
    // A handful of held-out samples may miss the hard cases that the others hold.
    if (study_.held_out_a_quarter && accuracy.samples < kFewSamples) {
      const Calibration& calibration = study_.calibration;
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
  plan.measured_on = study_.verified_on;
}

std::map<std::string, std::string> Workshop::Finish(Plan& plan) {
  setting_.workers.Report("Writing", 0, 1);
  const Model& model = study_.subject.model;
  const Structure& structure = study_.subject.structure;
  const Target& target = setting_.target;
  const Parameters parameters = ParametersOf(Build(plan));
  built_.clear();
  plan.violations = CheckPlan(structure, plan, target, &parameters);
  std::map<std::string, std::string> files =
      ModelFiles(model, measurement_.profile, plan, parameters, target);
  std::string_view written;
  if (study_.blueprint) {
    written = files["model.tflite"] =
        tflite::Write(*study_.blueprint, model, structure, plan, parameters);
  }
  files["weights.npz"] = WeightsNpz(model, measurement_.profile, plan, parameters, written);
  if (!plan.converters.empty()) {
    files["histograms.json"] =
        TileHistograms(model, structure, plan, parameters, study_.calibration.check);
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
