#include "src/study.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/measure/accuracy.h"
#include "src/model/onnx_file.h"
#include "src/passes/analyze.h"
#include "src/passes/fold.h"
#include "src/plan/menu.h"

namespace quantplan {
namespace {

constexpr int kSyntheticRuns = 64;

Model ReadFloatModel(std::string_view bytes) {
  Model model = ReadOnnx(bytes);
  for (const Node& node : model.graph.nodes()) {
    if (node.op.ends_with("uantizeLinear") || node.op.starts_with("QLinear")) {
      throw InputError("the model is already quantized (it has a {}): give the float one", node.op);
    }
  }
  if (model.inputs.empty()) throw InputError("the model has no input");
  return model;
}

void RequireLayers(const Subject& subject) {
  if (subject.structure.layers.empty()) {
    throw InputError(
        "the model has no Conv, ConvTranspose, Gemm or MatMul with constant float32 weights in its "
        "main graph");
  }
  for (const Layer& layer : subject.structure.layers) {
    for (const std::string& name : {subject.structure.weights[layer.weight].name, layer.bias}) {
      if (name.empty() || std::isfinite(SumOfMagnitudes(subject.model.constants.at(name).floats())))
        continue;
      throw InputError("the model's constant '{}' holds NaN or infinity", name);
    }
  }
}

void SplitSamples(const Samples& all, const Request& request, const Effort& effort, Study& study) {
  const int held_out = request.eval.given() || all.size() == 1 ? 0 : std::max(1, all.size() / 4);
  const Samples rest = all.Slice(held_out, all.size());
  const int checks = std::clamp(rest.size() / 4, 1, effort.most_check_runs);
  study.calibration = {rest.size() > 1 ? rest.Slice(checks, effort.most_fit_runs) : rest,
                       rest.First(checks)};
  if (request.eval.given()) {
    study.verification = Samples::Open(request.eval, study.subject.model.inputs);
    study.verified_on = "eval";
  } else {
    study.verification = all.First(std::max(held_out, 1));
    study.verified_on = !request.calib.given() ? "synthetic"
                        : held_out > 0         ? "held-out calibration"
                                               : "calibration";
  }
  if (request.goal.accuracy.empty()) return;
  if (!request.calib.given())
    throw InputError("an accuracy limit needs real samples: give --calib");
  if (study.verified_on == "calibration")
    throw InputError(
        "an accuracy limit needs samples to verify it on: give more than one, or --eval");
  if (const int count = study.verification.size() * all.batch(); count < kFewSamples) {
    study.warnings.push_back(
        std::format("only {} samples verify the accuracy limit, so its margin is capped at 1 dB; "
                    "give {} or more with --eval.",
                    count, kFewSamples));
  }
}

void ReadStudyLabels(const Request& request, Study& study) {
  if (!request.labels.given()) {
    if (request.goal.accuracy.contains(Criterion::kDrop))
      throw InputError("--max-drop needs --eval and --labels");
    return;
  }
  if (!request.eval.given())
    throw InputError("--labels are those of the samples in --eval, which is missing");
  const std::optional<Classes>& classes = study.outputs.classes;
  const int batch = study.verification.batch();
  if (!classes ||
      ElementCount(study.subject.trace.at(classes->output).shape) != classes->count * batch) {
    throw InputError(
        "--labels need a model whose first output is one row of class scores a sample");
  }
  study.labels = ReadLabels(request.labels);
  if (std::ssize(study.labels) / batch != study.verification.size()) {
    throw InputError("{} has {} labels, but {} has {} samples", request.labels.label,
                     study.labels.size(), request.eval.label, study.verification.size() * batch);
  }
  if (const int64_t top = std::ranges::max(study.labels); top >= classes->count) {
    throw InputError("{} has the label {}, but the model has {} classes, counted from 0",
                     request.labels.label, top, classes->count);
  }
}

Metric ChooseMetric(const Request& request, const Outputs& outputs) {
  if ((request.metric == Metric::kKl || request.goal.NeedsClasses()) && !outputs.classes) {
    throw InputError(
        "the model's first output is not a row of class scores, so only SQNR applies to it");
  }
  const bool softmax = outputs.classes && outputs.classes->after_softmax();
  const bool by_kl = request.goal.NeedsClasses() || (softmax && request.goal.accuracy.empty());
  return request.metric.value_or(by_kl ? Metric::kKl : Metric::kSqnr);
}

// A pinned tensor is measured at the open widths too, so that the profile serves other pins.
WantedWidths WidthsToMeasure(const Structure& structure, const Target& target, Goal goal) {
  const std::vector<Menu> pinned = MakeMenus(structure, target, goal);
  goal.pins.clear();
  const std::vector<Menu> open = MakeMenus(structure, target, goal);
  WantedWidths widths;
  for (size_t t = 0; t < open.size(); ++t) {
    std::set<int> bits;
    for (const auto* list : {&pinned[t].bits, &open[t].bits, &open[t].reserve})
      bits.insert(list->begin(), list->end());
    bits.erase(kFloatBits);
    (t < structure.weights.size() ? widths.weights : widths.grids).push_back(std::move(bits));
  }
  return widths;
}

}  // namespace

Names SignPins(const Goal& goal) {
  Names texts;
  for (const Pin& pin : goal.pins) {
    if (pin.sign != Pin::Sign::kByRule) texts.push_back(pin.text);
  }
  return texts;
}

Study OpenStudy(std::string_view model_bytes, const Request& request, const Effort& effort) {
  Study study;
  Model& model = study.subject.model = ReadFloatModel(model_bytes);
  const unsigned seed = request.seed.value_or(0);
  const Samples samples = request.calib.given()
                              ? Samples::Open(request.calib, model.inputs).Shuffled(seed)
                              : Samples::Synthetic(model.inputs, kSyntheticRuns, seed);
  if (!request.calib.given()) {
    study.warnings.emplace_back(
        "without --calib, ranges and errors come from random inputs. The sizes hold, but the model "
        "is unlikely to be accurate.");
  }
  SplitSamples(samples, request, effort, study);

  FoldConstants(model);
  NormalizeLayers(model);
  FoldAffine(model);
  study.subject.trace = TraceShapes(model, samples[0]);
  study.subject.structure = Analyze(model, study.subject.trace, samples.batch(), request.goal.pins);
  RequireLayers(study.subject);
  study.outputs = DescribeOutputs(model, study.subject.trace);
  ReadStudyLabels(request, study);
  return study;
}

Measurement MeasureStudy(Study& study, const Request& request, const Setting& setting) {
  const Metric metric = ChooseMetric(request, study.outputs);
  const WantedWidths widths =
      WidthsToMeasure(study.subject.structure, setting.target, request.goal);
  // Uneven weights hurt most at their narrowest. Activations seldom get their narrowest width.
  const std::set<int>& grid_bits = widths.grids[0];
  const int middle = *std::next(
      grid_bits.begin(),
      std::max<int64_t>(0, std::distance(grid_bits.begin(), grid_bits.upper_bound(8)) - 1) / 2);
  const int equalized =
      TryEqualizing(study.subject, study.outputs, metric, *widths.weights[0].begin(), middle,
                    study.calibration, setting);

  Measurement measurement =
      Measure(study.subject, study.outputs, metric, widths, study.calibration, setting);
  Profile& profile = measurement.profile;
  profile.model_hash = HashFile(request.model.path);
  if (request.calib.given()) profile.data_hash = HashFile(request.calib.path);
  if (!request.calib.given()) profile.warnings = study.warnings;
  profile.weight_bits = request.goal.weight_bits;
  profile.activation_bits = request.goal.activation_bits;
  profile.sign_pins = SignPins(request.goal);
  if (equalized > 0) {
    profile.notes.push_back(
        std::format("Channels were equalised between {} pair{} of layers; the scales are for the "
                    "equalised weights.",
                    equalized, equalized > 1 ? "s" : ""));
  }
  return measurement;
}

}  // namespace quantplan
