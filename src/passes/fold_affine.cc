// Before:  x -> Conv(W, b) -> BatchNormalization(g, beta, mean, var) -> y
// After:   x -> Conv(s W, s (b - mean) + beta) -> y,   s = g / sqrt(var + epsilon)
//
// Add and Mul with one constant a channel are the cases s = 1 and beta = mean = 0.
#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/passes/fold.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

using Floats = std::vector<float>;

struct Affine {
  Floats scale;
  Floats shift;

  [[nodiscard]] bool Scales() const { return std::ranges::count(scale, 1) != std::ssize(scale); }
};

// A constant's value for each channel, if it varies along no other axis. `trailing` counts the axes
// after the channels in the tensor that it is broadcast against.
std::optional<Floats> PerChannel(const Tensor* constant, int64_t channels, int trailing) {
  if (!constant || constant->type() != Type::kFloat || constant->rank() > trailing + 2) {
    return std::nullopt;
  }
  if (constant->size() == 1) return Floats(channels, constant->floats()[0]);
  const int axis = constant->rank() - 1 - trailing;
  if (axis < 0 || constant->size() != channels || constant->shape()[axis] != channels) {
    return std::nullopt;
  }
  return Floats(constant->floats().begin(), constant->floats().end());
}

std::optional<Affine> MatchAffine(const Node& node, const std::string& input, int64_t channels,
                                  int trailing, const Model& model) {
  Affine affine{Floats(channels, 1), Floats(channels, 0)};
  if (node.Is("BatchNormalization") && node.inputs.size() == 5 && node.outputs.size() == 1) {
    std::vector<Floats> terms;  // g, beta, mean, var
    for (int i = 1; i < 5; ++i) {
      const auto term = PerChannel(model.Constant(node.inputs[i]), channels, 0);
      if (!term) return std::nullopt;
      terms.push_back(*term);
    }
    for (int64_t c = 0; c < channels; ++c) {
      affine.scale[c] = terms[0][c] / std::sqrt(terms[3][c] + node.Get("epsilon", 1e-5F));
      affine.shift[c] = terms[1][c] - affine.scale[c] * terms[2][c];
    }
    return affine;
  }
  if (!node.Is("Add") && !node.Is("Mul")) return std::nullopt;
  const std::string other = node.Input(node.inputs[0] == input ? 1 : 0);
  const auto values = PerChannel(model.Constant(other), channels, trailing);
  if (!values) return std::nullopt;
  (node.Is("Add") ? affine.shift : affine.scale) = *values;
  return affine;
}

// Changes one of a node's constants, under a new name if another node reads it too.
void Replace(Node& node, size_t index, const Tensor& value, Model& model, NameSource& fresh) {
  node.inputs.resize(std::max(node.inputs.size(), index + 1));
  std::string& name = node.inputs[index];
  if (name.empty() || model.graph.Consumers(name).size() > 1 || model.IsOutput(name)) {
    name = fresh(name.empty() ? node.name + ".bias" : name);
  }
  model.constants[name] = value;
}

void Absorb(Node& layer, int axis, const Affine& affine, Model& model, NameSource& fresh) {
  Floats bias = affine.shift;
  if (const Tensor* old = model.Constant(layer.Input(2))) {
    for (size_t c = 0; c < bias.size(); ++c) bias[c] += affine.scale[c] * old->floats()[c];
  }
  if (affine.Scales()) {
    const Tensor scaled = ScaleChannels(model.constants.at(layer.inputs[1]), axis, affine.scale);
    Replace(layer, 1, scaled, model, fresh);
  }
  Replace(layer, 2, Tensor::Floats({std::ssize(bias)}, bias), model, fresh);
}

}  // namespace

void NormalizeLayers(Model& model) {
  NameSource fresh(model);
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    if (const Tensor* kernel = model.Constant(node.Input(1));
        node.op.starts_with("Conv") && kernel && (kernel->size() == 0 || kernel->rank() < 3)) {
      throw InputError("the model is malformed: the weights of {} have shape {}", node.name,
                       ShapeText(kernel->shape()));
    }
    const std::optional<int> axis = WeightAxis(node, model);
    if (!axis) continue;
    const Tensor weights = model.constants.at(node.inputs[1]);
    const int64_t channels = weights.shape()[*axis];
    if (const float alpha = node.Get("alpha", 1.0F); alpha != 1) {
      Replace(node, 1, ScaleChannels(weights, *axis, Floats(channels, alpha)), model, fresh);
      node.attributes.erase("alpha");
    }
    // With no bias it means nothing, but it would scale one that is added later.
    if (node.Input(2).empty()) node.attributes.erase("beta");
    if (auto bias = PerChannel(model.Constant(node.Input(2)), channels, 0)) {
      for (float& value : *bias) value *= node.Get("beta", 1.0F);
      Replace(node, 2, Tensor::Floats({channels}, *bias), model, fresh);
      node.attributes.erase("beta");
    }
  }
  model.SetNodes(std::move(nodes));
}

void FoldAffine(Model& model, SharedWeights shared) {
  NameSource fresh(model);
  std::set<std::string> absorbed;
  std::vector<Node> nodes;
  for (Node node : model.graph.nodes()) {
    if (absorbed.contains(node.name)) continue;
    const std::optional<int> axis = WeightAxis(node, model);
    if (axis && !node.Is("MatMul") && (*axis == 0 || node.Int("group", 1) == 1)) {
      const Shape shape = model.constants.at(node.inputs[1]).shape();
      const Tensor* bias = model.Constant(node.Input(2));
      const bool plain_bias =
          node.Input(2).empty() || (bias && bias->shape() == Shape{shape[*axis]});
      const bool keeps_weights =
          shared == SharedWeights::kKeep && model.graph.Consumers(node.inputs[1]).size() > 1;
      while (const Node* next = plain_bias ? model.SoleConsumer(node.outputs[0]) : nullptr) {
        const auto affine = MatchAffine(*next, node.outputs[0], shape[*axis],
                                        static_cast<int>(shape.size()) - 2, model);
        if (!affine || (keeps_weights && affine->Scales())) break;
        Absorb(node, *axis, *affine, model, fresh);
        node.outputs[0] = next->outputs[0];
        absorbed.insert(next->name);
      }
    }
    nodes.push_back(std::move(node));
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
