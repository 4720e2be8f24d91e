// Before:  x -> Gemm(W, [b0, -inf]) -> y        x -> Gemm(W, b) -> Add([0, -inf]) -> y
// After:   x -> Gemm(W, [b0, 0]) -> Sum([0, -inf]) -> y
//
// No integer bias holds -inf, and one that held -1e9 would need scales too coarse for the weights.
// A Sum adds in float, and neither our passes nor the runtime's take it for a bias.
#include <algorithm>
#include <utility>

#include "src/passes/fold.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

bool HoldsMask(const std::string& tensor, const Model& model) {
  const Tensor* values = model.Constant(tensor);
  return values && values->type() == Type::kFloat &&
         std::ranges::any_of(values->floats(), IsMaskValue);
}

// Whether a node adds a mask that could be one layer's bias. An attention mask has more axes.
bool AddsMaskByChannel(const Node& node, const Model& model) {
  return node.Is("Add") && std::ranges::any_of(node.inputs, [&](const std::string& operand) {
           if (!HoldsMask(operand, model)) return false;
           const Tensor& mask = model.constants.at(operand);
           return std::ranges::count(mask.shape(), mask.size()) > 0;
         });
}

// Returns the node that adds the mask after the layer.
Node TakeMaskFromBias(Node& layer, Model& model, NameSource& fresh) {
  const Tensor bias = model.constants.at(layer.inputs[2]).Clone();
  Shape shape = bias.shape();
  if (!layer.Is("Gemm")) shape.resize(model.constants.at(layer.inputs[1]).rank() - 1, 1);
  const Tensor mask(Type::kFloat, shape);
  for (int64_t i = 0; i < bias.size(); ++i) {
    if (IsMaskValue(bias.floats()[i]))
      mask.floats()[i] = layer.Get("beta", 1.0F) * std::exchange(bias.floats()[i], 0);
  }
  const std::string mask_name = fresh(layer.inputs[2] + "/mask");
  model.constants[mask_name] = mask;
  layer.inputs[2] = fresh(layer.inputs[2]);
  model.constants[layer.inputs[2]] = bias;
  const Names result = std::exchange(layer.outputs, {fresh(layer.outputs[0] + "/unmasked")});
  return {"Sum", {layer.outputs[0], mask_name}, result, {}, fresh(layer.name + "/mask")};
}

}  // namespace

void SeparateMasks(Model& model) {
  NameSource fresh(model);
  std::vector<Node> nodes;
  for (Node node : model.graph.nodes()) {
    if (AddsMaskByChannel(node, model)) node.op = "Sum";
    if (WeightAxis(node, model) && HoldsMask(node.Input(2), model))
      nodes.push_back(TakeMaskFromBias(node, model, fresh));
    nodes.push_back(std::move(node));
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
