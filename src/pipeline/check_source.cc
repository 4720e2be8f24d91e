#include "src/pipeline/check_source.h"

#include "src/base/errors.h"
#include "src/formats/onnx/onnx.h"
#include "src/measure/same_outputs.h"

namespace quantplan {
namespace {

// The runtime cannot load a .tflite, so that is compared as it was first lowered.
Session LoadUsersFile(const PlanningInputs& inputs) {
  if (tflite::IsTflite(inputs.model_bytes)) return inputs.LoadSource();
  const auto rewrites =
      inputs.has_fused_sum ? Session::Rewrites::kNone : Session::Rewrites::kDefault;
  return Session(inputs.model_bytes, rewrites, inputs.model_folder);
}

std::string StepAtFault(const PlanningInputs& inputs, const Session& source) {
  if (!tflite::IsTflite(inputs.model_bytes)) {
    const Model read = inputs.source ? *inputs.source : ReadOnnx(inputs.model_bytes);
    if (FindDifference(source, Session(read), inputs.samples.calibration.fit))
      return std::format("reading the model and raising it from opset {}", read.source_opset);
  }
  return inputs.blueprint ? "rewriting the model for TFLite" : "folding and scaling the layers";
}

}  // namespace

std::optional<std::string> CheckAgainstSource(const PlanningInputs& inputs) try {
  const Session source = LoadUsersFile(inputs);
  const std::optional<std::string> difference =
      FindDifference(source, Session(inputs.analyzed.model), inputs.samples.calibration.fit);
  if (!difference) return std::nullopt;
  return std::format(
      "{} changed what it computes, before any quantization: {}. The written model differs from "
      "yours in the same way. Export it at opset {} or later, and plan again.",
      StepAtFault(inputs, source), *difference, kLeastOpset);
} catch (const InputError& error) {
  return std::format("the rewritten model could not be compared with your file: {}", error.what());
}

}  // namespace quantplan
