#include "src/pipeline/prepare_decoder.h"

#include <algorithm>

#include "src/measure/choose_outputs.h"
#include "src/plan/placement.h"

namespace quantplan {
namespace {

// A decoder's time goes into reading its weights, and its activations have outliers that 8 bits do
// not hold. So unless the request needs integer activations, only its weights are quantized.
void ChooseDecoderDefaults(PlanningInputs& inputs) {
  // Scales then take a quarter of a bit a weight, and nearly every decoder's rows are a multiple.
  constexpr int64_t kBlockSize = 64;
  Goal& goal = inputs.goal;
  if (MayStayFloat(inputs.target, goal) && !goal.Concerns(kLatency)) {
    goal.activation_bits = {kFloatBits};
    inputs.key.activation_bits = goal.activation_bits;
  }
  const bool in_float = goal.activation_bits == std::vector{kFloatBits};
  if (in_float && inputs.key.block_size == 0 && inputs.target.allows_blocks)
    inputs.key.block_size = kBlockSize;
}

// Nothing if the user's choice has a cache or lacks the logits. The model is then like any other.
std::optional<Outputs> OfChosenOutputs(Outputs outputs, const PlanningInputs& inputs) {
  const Names chosen = MatchOutputs(inputs.analyzed.model, inputs.key.outputs);
  const auto is_chosen = [&](const std::string& output) {
    return std::ranges::count(chosen, output) > 0;
  };
  if (!is_chosen(outputs.classes->output) || std::ranges::any_of(outputs.caches, is_chosen))
    return std::nullopt;
  std::erase_if(outputs.parts, [&](const OutputPart& part) { return !is_chosen(part.output); });
  return outputs;
}

}  // namespace

void PrepareDecoder(const Request& request, PlanningInputs& inputs) {
  if (inputs.key.onnx_rules < MeasurementKey::kDecoderRules) return;
  AnalyzedModel& analyzed = inputs.analyzed;
  std::optional<Outputs> outputs = DescribeDecoderOutputs(analyzed.model, analyzed.trace);
  if (outputs && !inputs.key.outputs.empty()) outputs = OfChosenOutputs(*outputs, inputs);
  if (!outputs) return;
  inputs.outputs = *outputs;
  analyzed.is_decoder = true;
  // A stored plan's key already holds what was chosen for it.
  if (!request.defaults) ChooseDecoderDefaults(inputs);
}

}  // namespace quantplan
