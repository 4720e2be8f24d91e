#include "src/pipeline/evaluate.h"

#include <algorithm>

#include "src/formats/onnx/qdq.h"
#include "src/formats/tflite/exact/executor.h"
#include "src/measure/activation_statistics.h"
#include "src/pipeline/deploy.h"

namespace quantplan {
namespace {

// The user's own file, if that can be compared. It gives no inner tensors, and an old one's random
// operators cannot be made to repeat. The rewritten model then stands in for it.
std::unique_ptr<Executor> LoadReference(const PlanningInputs& inputs) {
  const Outputs& outputs = inputs.outputs;
  const bool is_comparable = outputs.inner.empty() && !inputs.is_random && !inputs.has_fused_sum;
  auto model = std::make_unique<Session>(
      is_comparable ? inputs.LoadSource() : Expose(inputs.analyzed.model, outputs.inner));
  return WithDecisions(std::move(model), inputs.analyzed, outputs);
}

// The float model that takes another model's selections as inputs, or null if there are none.
std::unique_ptr<Executor> LoadFollower(const PlanningInputs& inputs) {
  std::map<std::string, Type> given;
  for (const std::string& indices : inputs.outputs.selections)
    given[indices] = inputs.analyzed.trace.at(indices).type;
  if (given.empty()) return nullptr;
  return std::make_unique<Session>(inputs.analyzed.Part(given, inputs.outputs.Watched()));
}

}  // namespace

Parameters ParametersOf(const PlanningInputs& inputs, const Candidate& candidate) {
  return CollectParameters(inputs.analyzed.model, inputs.analyzed.structure, candidate.plan,
                           inputs.target, candidate.rounded);
}

Model ModelToRun(const PlanningInputs& inputs, const Plan& plan, const Parameters& parameters,
                 WeightSigns signs) {
  const AnalyzedModel& analyzed = inputs.analyzed;
  if (analyzed.is_decoder)
    return ToLoadedQdq(analyzed.model, analyzed.structure, plan, parameters, signs);
  return ToQdq(analyzed.model, analyzed.structure, plan, parameters, signs);
}

int FinalSoftmaxGrid(const PlanningInputs& inputs, const Plan& plan) {
  const std::optional<Classes>& classes = inputs.outputs.classes;
  for (int g = 0; classes && g < std::ssize(plan.grids); ++g) {
    const Grid& grid = inputs.analyzed.structure.grids[g];
    if (grid.fixed == "Softmax" && std::ranges::count(grid.tensors, classes->output) > 0) return g;
  }
  return kNone;
}

Evaluator::Evaluator(const PlanningInputs& inputs, const Measurement& measurement)
    : inputs_(inputs),
      split_(inputs.samples),
      measurement_(measurement),
      reference_(LoadReference(inputs)),
      follower_(LoadFollower(inputs)) {}

std::unique_ptr<Executor> Evaluator::Load(const Candidate& candidate, int float_grid) const {
  const Structure& structure = inputs_.analyzed.structure;
  Plan plan = candidate.plan;
  const Parameters parameters = ParametersOf(inputs_, candidate);
  if (float_grid != kNone) plan.grids[float_grid] = {};
  std::unique_ptr<Executor> executor;
  if (structure.on_microcontroller()) {
    executor = std::make_unique<tflite::ExactExecutor>(WriteTflite(inputs_, plan, parameters),
                                                       inputs_.analyzed.model, structure,
                                                       inputs_.outputs.inner);
  } else {
    Model model = ModelToRun(inputs_, plan, parameters, WeightSigns::kPortable);
    for (const std::string& tensor : inputs_.outputs.inner) model.outputs.push_back({tensor});
    executor = std::make_unique<Session>(model);
  }
  return WithDecisions(std::move(executor), inputs_.analyzed, inputs_.outputs);
}

std::vector<Score> Evaluator::Run(const Candidate& candidate, const Samples& samples,
                                  const Ints& labels) const {
  const int softmax = FinalSoftmaxGrid(inputs_, candidate.plan);
  const std::unique_ptr<Executor> unrounded = softmax == kNone ? nullptr : Load(candidate, softmax);
  const std::unique_ptr<Executor> quantized = Load(candidate);
  return ScoreSamples({*reference_, *quantized, unrounded.get(), follower_.get()},
                      measurement_.scorer, samples, labels, inputs_.workers);
}

std::vector<double> Evaluator::CheckErrors(const Candidate& candidate) const {
  const std::unique_ptr<Executor> quantized =
      Load(candidate, FinalSoftmaxGrid(inputs_, candidate.plan));
  const Samples& check = split_.calibration.check;
  std::vector<double> errors(check.size());
  inputs_.workers.For(check.size(), [&](int i) {
    const Tensors exact = RunExposed(*reference_, check[i]);
    const Tensors actual = quantized->Run(exact);
    errors[i] =
        measurement_.scorer.Error(Following(follower_.get(), exact, actual, check[i]), actual);
  });
  return errors;
}

Samples Evaluator::SteeringSamples() const {
  if (split_.evidence.is_estimate()) return split_.held_out;
  return split_.steering_runs > 0 ? split_.held_out.First(split_.steering_runs)
                                  : split_.calibration.check;
}

Accuracy Evaluator::Forecast(const Candidate& candidate, double risk) const {
  if (!split_.evidence.is_estimate()) {
    return InferAccuracy(
        Run(candidate, SteeringSamples()), measurement_.scorer,
        {.evidence = split_.evidence,
         .risk = risk,
         .forecast_runs = split_.held_out.size() - split_.steering_runs,
         .like_calibration = split_.like_calibration || split_.steering_runs == 0});
  }
  Accuracy accuracy = Certify(candidate, kPromiseRisk);
  if (!split_.like_calibration) return accuracy;
  // A handful of held-out samples may miss the hard cases that the others hold, so the estimate is
  // no better than what those show.
  const auto& [fit, check] = split_.calibration;
  const Samples others(check.size() + std::min(fit.size(), split_.evidence.samples_for_bound / 2),
                       [&](int i) { return i < check.size() ? check[i] : fit[i - check.size()]; });
  const Accuracy seen = InferAccuracy(Run(candidate, others), measurement_.scorer, {});
  for (size_t i = 0; auto& [part, noise] : accuracy.noise)
    noise.bound = std::max(noise.bound, seen.noise[i++].second.value);
  return accuracy;
}

Accuracy Evaluator::Certify(const Candidate& candidate, double risk) const {
  return InferAccuracy(Run(candidate, split_.held_out, inputs_.labels), measurement_.scorer,
                       {.evidence = split_.evidence,
                        .risk = risk,
                        .steering_runs = split_.steering_runs,
                        .like_calibration = split_.like_calibration,
                        .labelled = !inputs_.labels.empty()});
}

std::vector<double> Evaluator::RangeGrowth() const {
  const std::vector<GridProfile>& grids = measurement_.profile.grids;
  std::vector<double> growth(grids.size(), 1);
  // The check samples are a part of the calibration.
  if (!split_.evidence.is_estimate() && split_.steering_runs == 0) return growth;
  const std::vector<Range> ranges =
      GatherStatistics(inputs_.analyzed, inputs_.outputs, {.check = SteeringSamples()},
                       inputs_.setting())
          .ranges;
  for (size_t g = 0; g < grids.size(); ++g) {
    const float seen = std::max(-grids[g].low, grids[g].high);
    if (seen > 0) growth[g] = ranges[g].peak() / seen;
  }
  return growth;
}

}  // namespace quantplan
