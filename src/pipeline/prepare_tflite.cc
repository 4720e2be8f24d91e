#include "src/pipeline/prepare_tflite.h"

#include <algorithm>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/passes/fold.h"

namespace quantplan {
namespace {

constexpr const char* kOnlySimulated =
    "No .tflite is written: model.onnx simulates the plan, and flash and RAM count only its "
    "constants and tensors";

// Whether every sample has the shapes that sizes are counted for.
bool HasOneShape(const PlanningInputs& inputs) {
  const auto is_fixed = [](const Port& input) {
    return input.shape && std::ranges::none_of(*input.shape | std::views::drop(1),
                                               [](int64_t size) { return size < 0; });
  };
  const SampleSplit& split = inputs.samples;
  const bool may_differ = !std::ranges::all_of(inputs.analyzed.model.inputs, is_fixed);
  for (const Samples& part : {split.calibration.fit, split.calibration.check, split.held_out}) {
    for (int i = 0; i < (may_differ ? part.size() : std::min(part.size(), 1)); ++i) {
      for (const auto& [name, values] : part[i]) {
        if (values.shape() != inputs.sizing_feed.at(name).shape()) return false;
      }
    }
  }
  return true;
}

std::optional<tflite::Analysis> AnalyzeOnnxSource(const PlanningInputs& inputs,
                                                  const tflite::AnalysisOptions& options,
                                                  Names& warnings) {
  if (options.by_first_rules) return std::nullopt;
  if (!HasOneShape(inputs)) {
    warnings.push_back(std::format(
        "a .tflite from ONNX has one fixed shape, and the samples differ from each other or from "
        "--shape. {}. Give samples of the one shape that the device will see.",
        kOnlySimulated));
    return std::nullopt;
  }
  Model source = inputs.analyzed.model;
  if (inputs.key.tflite_rules > MeasurementKey::kThirdTfliteRules)
    FixTypesAndParts(source, inputs.sizing_feed);
  auto result = tflite::AnalyzeOnnx(source, inputs.sizing_feed, options);
  if (auto* analysis = std::get_if<tflite::Analysis>(&result)) return std::move(*analysis);
  warnings.push_back(std::format(
      "these operators cannot be written as TFLite: {}. {}. Export the model without them, or "
      "convert it with another tool and give that float .tflite.",
      Join(std::get<Names>(result), "; "), kOnlySimulated));
  return std::nullopt;
}

// A model with no weights at all gets the general message.
void RequireIntegerKernels(const Structure& structure) {
  const auto holds_weights = [](const StepKernel& kernel) {
    return kernel.op.starts_with("CONV_3D") || kernel.op == "WHILE" || kernel.op == "IF";
  };
  const std::vector<StepKernel>& kernels = structure.deployment->kernels;
  const auto kernel = std::ranges::find_if(kernels, holds_weights);
  if (!structure.weights.empty() || kernel == kernels.end()) return;
  throw InputError(
      "there is nothing to quantize: the model's {} stays float in a .tflite, and it has no other "
      "layers. --target onnx can quantize such weights",
      kernel->op);
}

}  // namespace

Names PrepareTflite(const Request& request, int batch, PlanningInputs& inputs) {
  const Target& target = inputs.target;
  if (!request.read_external_data && target.vela.config != Target::Vela{}.config)
    throw InputError("a server reads no 'vela.config' but {}", Target::Vela{}.config);
  const tflite::AnalysisOptions options{
      .target = target,
      .integer_io = inputs.key.integer_io,
      .pins = inputs.goal.pins,
      .batch = batch,
      .by_first_rules = inputs.key.tflite_rules == MeasurementKey::kFirstTfliteRules,
      .by_second_rules = inputs.key.tflite_rules == MeasurementKey::kSecondTfliteRules};
  Names warnings;
  const std::optional<tflite::Analysis> analysis =
      tflite::IsTflite(inputs.model_bytes)
          ? tflite::Analyze(inputs.model_bytes, inputs.sizing_feed, options)
          : AnalyzeOnnxSource(inputs, options, warnings);
  if (!analysis) return warnings;
  RequireIntegerKernels(analysis->structure);
  inputs.analyzed = {analysis->model, analysis->trace, analysis->structure};
  inputs.blueprint = analysis->blueprint;
  warnings = analysis->warnings;
  if (batch > 1 && analysis->structure.on_microcontroller()) {
    warnings.push_back(std::format(
        "the model has a fixed batch of {}, and the arena must hold all of it. Export it with a "
        "batch of 1 to need less RAM.",
        batch));
  }
  if (target.has_npu()) inputs.vela = tflite::Vela::Find(target.vela);
  if (target.has_npu() && !inputs.vela) {
    warnings.push_back(
        "`vela` is not on the path, so flash and RAM are estimates. To hold them to Vela's own "
        "figures, `pip install ethos-u-vela` and plan again. To compile the plan as it is, run: " +
        tflite::VelaCommand(target.vela));
  }
  return warnings;
}

}  // namespace quantplan
