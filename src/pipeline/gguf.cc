#include "src/pipeline/gguf.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/export/check.h"
#include "src/language/evaluate.h"
#include "src/language/measure.h"
#include "src/language/round_matrix.h"
#include "src/language/tokens.h"

namespace quantplan {
namespace {

constexpr int kUsualContext = 256;
// Part of the cache's key, so that entries in another layout are never opened.
constexpr std::string_view kStoreFormat = "tensors 1";
// Each round rounds the tensors that change, and runs the whole model.
constexpr int kGgufRoundsToImprove = 3;

// The most tokens of each part of the text that are used.
struct TokenBudget {
  int fit, check;
  int held_out;  // Without an accuracy limit or --eval, these only inform the report.
  int certifying;
};
constexpr TokenBudget kNormalTokens = {32768, 4096, 8192, 32768};
constexpr TokenBudget kFastTokens = {6144, 2048, 2048, 20480};

// A fifth of the held-out windows steer a search, and the others certify its result.
constexpr int kHeldOutPerSteering = 5;

SampleSplit SplitWindows(const Request& request, const GgufInputs& inputs) {
  const auto read = [&](const InputFile& text) {
    return ReadWindows(text, inputs.file, inputs.decoder);
  };
  const Samples calib = read(request.calib);
  std::optional<Samples> eval;
  if (request.eval.given()) eval = read(request.eval);

  const auto windows = [&](int tokens) { return std::max(tokens / inputs.key.context, 2); };
  const TokenBudget& budget = inputs.key.effort == "fast" ? kFastTokens : kNormalTokens;
  const Effort effort{.most_fit_runs = windows(budget.fit),
                      .most_check_runs = windows(budget.check)};
  SampleSplit split =
      SplitSamples(calib, eval, false, {inputs.target, effort, inputs.key.seed, inputs.workers});

  const bool has_limit = !inputs.goal.accuracy.empty();
  Evidence& evidence = split.evidence;
  int most = windows(has_limit || eval ? budget.certifying : budget.held_out);
  if (has_limit) most = std::max(most, evidence.samples_for_bound);
  split.held_out = split.held_out.First(most);
  evidence.samples = split.held_out.size();
  if (!has_limit) return split;
  if (!evidence.is_estimate()) {
    split.steering_runs = evidence.samples / kHeldOutPerSteering;
    return split;
  }
  const int needed = evidence.samples_for_bound * inputs.key.context;
  split.warnings.push_back(
      std::format("the accuracy limit is held against an estimate, with a margin of at most 1 dB. "
                  "A bound needs {} tokens that no fit has seen: give that many with --eval, or {} "
                  "with --calib.",
                  needed, 4 * needed));
  return split;
}

// The tokens stand in for the text, as another tokenizer may read that differently. The widths that
// were asked for are left out, as all types are priced.
std::string StoreKey(const GgufInputs& inputs) {
  const auto& [fit, check] = inputs.samples.calibration;
  return std::format("{} {} {} {} {} {}", kStoreFormat, inputs.key.model_hash, inputs.key.seed,
                     inputs.key.context, HashBytes(Tensor::Int64s(TokensOf(fit)).bytes()),
                     HashBytes(Tensor::Int64s(TokensOf(check)).bytes()));
}

}  // namespace

GgufInputs OpenGguf(const Request& request) {
  RequireFitsGguf(request);
  const MeasurementKey key = KeyOf(request, {.target = "gguf",
                                             .metric = Metric::kKl,
                                             .effort = "normal",
                                             .target_file = TargetText("gguf"),
                                             .context = kUsualContext});
  GgufInputs inputs{key, request.goal, TargetOf(key), request.cache, gguf::File(request.model)};
  inputs.decoder = gguf::Lower(inputs.file, key.context);
  inputs.structure = gguf::AnalyzeDecoder(inputs.file, inputs.decoder, inputs.target);
  return inputs;
}

GgufInputs PrepareGguf(const Request& request, const Workers& workers) {
  GgufInputs inputs = OpenGguf(request);
  if (!request.calib.given())
    throw InputError("a GGUF model is calibrated on text: give a text file with --calib");
  inputs.workers = workers;
  inputs.samples = SplitWindows(request, inputs);
  const auto& [fit, check] = inputs.samples.calibration;
  MeasurementKey& key = inputs.key;
  key.samples = fit.size() + check.size();
  key.samples_hash = inputs.samples.calibration_hash;
  key.held_out_a_quarter = !request.eval.given();
  key.data_hash = HashFile(request.calib.path);
  workers.Report("Reading the model", 0, 1);
  key.model_hash = HashFile(request.model.path);
  workers.Report("Reading the model", 1, 1);
  return inputs;
}

GgufMeasurement::GgufMeasurement(const GgufInputs& inputs)
    : inputs_(inputs),
      store_(inputs.cache, StoreKey(inputs), inputs.workers),
      model_{inputs.file, inputs.decoder, store_, inputs.workers},
      cached_(IsMeasured(store_)),
      profile_(MeasureByBlock(model_, inputs.samples.calibration, inputs.structure, inputs.key)) {}

gguf::StoredTensors GgufMeasurement::TensorsOf(const Plan& plan) const {
  const std::vector<Weight>& weights = profile_.structure.weights;
  const auto round = [&](int w, const Workers& workers) {
    const std::string& name = weights[w].name;
    return RoundMatrix(name, model_.tensor(name), plan.weights[w].format, store_, workers);
  };
  // The threads share the layers. A table or a head is a large part of the work, so it is left for
  // the last loop, where they share its rows.
  std::vector<int> layers;
  for (int w = 0; w < std::ssize(weights); ++w) {
    const std::string& name = weights[w].name;
    if (plan.weights[w].is_float() || IsRounded(name, plan.weights[w].format, store_)) continue;
    if (name != inputs_.decoder.table && name != inputs_.decoder.head) layers.push_back(w);
  }
  if (!layers.empty()) {
    inputs_.workers.For("Rounding weights", static_cast<int>(layers.size()),
                        [&](int i) { round(layers[i], {}); });
  }
  gguf::StoredTensors tensors = inputs_.file.tensors();
  for (int w = 0; w < std::ssize(weights); ++w) {
    if (!plan.weights[w].is_float()) tensors.at(weights[w].name) = round(w, inputs_.workers);
  }
  return tensors;
}

CandidateBuilder GgufMeasurement::Builder() const {
  const SampleSplit& split = inputs_.samples;
  const auto judge = [this](const Samples& windows, Inference inference) {
    return [=, this](const Candidate& candidate, double risk) mutable {
      inference.risk = risk;
      return EvaluateOnText(model_, TensorsOf(candidate.plan), windows, inference);
    };
  };
  const auto certify =
      judge(split.held_out, {.evidence = split.evidence, .steering_runs = split.steering_runs});
  if (split.steering_runs == 0) return {certify, certify, kGgufRoundsToImprove};
  return {judge(split.held_out.First(split.steering_runs), {.evidence = split.evidence}), certify,
          kGgufRoundsToImprove};
}

StreamedFiles GgufMeasurement::ModelFile(Plan& plan) const {
  plan.violations = CheckPlan(profile_.structure, plan, inputs_.target, nullptr);
  const auto write = [file = inputs_.file, tensors = TensorsOf(plan)](std::ostream& out) {
    file.Write(tensors, out);
  };
  return {{"model.gguf", write}};
}

}  // namespace quantplan
