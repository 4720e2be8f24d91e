#include "src/language/input_rounding.h"

#include <cmath>

#include "src/passes/adjoint_rules.h"

namespace quantplan {
namespace {

constexpr float kLargestInputCode = 127;
constexpr float kLeastInputScale = 1e-30F;  // For a run of zeros.

}  // namespace

void RoundLayerInputs(const gguf::StoredTensors& weights, Model& model) {
  const Trace no_shapes;
  adjoint::Tape tape{model, no_shapes};
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    if (!node.Is("Gemm")) continue;
    const gguf::StoredTensor& weight = weights.at(node.inputs[1]);
    if (weight.block_size() == 1) continue;
    const adjoint::Value runs =
        Reshape(adjoint::Value{&tape, node.inputs[0]}, {-1, weight.block_size()});
    const adjoint::Value peaks =
        adjoint::Op("ReduceMax", {adjoint::Op("Abs", {runs}), List(runs, {1})});
    const adjoint::Value scales = peaks / kLargestInputCode + kLeastInputScale;
    const adjoint::Value rounded = adjoint::Op("Round", {runs / scales}) * scales;
    node.inputs[0] = Reshape(rounded, {-1, weight.columns()}).name;
  }
  nodes.insert(nodes.end(), tape.nodes.begin(), tape.nodes.end());
  model.constants.merge(tape.constants);
  model.SetNodes(std::move(nodes));
}

void RoundInputs(int64_t block_size, std::span<float> values) {
  if (block_size == 1) return;
  for (size_t first = 0; first < values.size(); first += block_size) {
    const std::span<float> run = values.subspan(first, block_size);
    const float scale = LargestMagnitude(run) / kLargestInputCode + kLeastInputScale;
    for (float& value : run) value = std::nearbyint(value / scale) * scale;
  }
}

}  // namespace quantplan
