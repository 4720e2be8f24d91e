// Before:  x -> FusedConv(W, b, z; activation) -> y
// After:   x -> Conv(W, b) -> Add(z) -> activation -> y
//
// ONNX Runtime writes these into a model that it has optimised, and fuses them again as it loads
// the quantized one.
#include <array>

#include "src/passes/fold.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// Takes the activation's attributes off a fused node, and returns them as a node of its own.
Node TakeActivation(Node& fused, Model& model, NameSource& fresh) {
  Node activation{.op = fused.Get<std::string>("activation", ""), .inputs = {""}};
  fused.attributes.erase("activation");
  // FusedGemm names each parameter, and FusedConv lists them in this order.
  constexpr std::array kParameters = {"alpha", "beta", "gamma"};
  for (const std::string name : kParameters) {
    if (auto given = fused.attributes.extract("activation_" + name))
      activation.attributes[name] = given.mapped();
  }
  const auto listed = fused.Get("activation_params", std::vector<float>{});
  fused.attributes.erase("activation_params");
  for (size_t i = 0; i < std::min(listed.size(), kParameters.size()); ++i) {
    if (activation.op == "Clip") {
      activation.inputs.push_back(fresh(fused.name + "/bound"));
      model.constants[activation.inputs.back()] = Tensor::Scalar(listed[i]);
    } else {
      activation.attributes[kParameters[i]] = listed[i];
    }
  }
  return activation;
}

void UnfuseActivation(Node fused, Model& model, NameSource& fresh, std::vector<Node>& nodes) {
  std::vector<Node> following;
  if (!fused.Input(3).empty()) following.push_back({.op = "Add", .inputs = {"", fused.inputs[3]}});
  if (Node activation = TakeActivation(fused, model, fresh); !activation.op.empty())
    following.push_back(std::move(activation));
  fused.op = fused.op == "FusedConv" ? "Conv" : "Gemm";
  fused.domain.clear();
  fused.inputs.resize(fused.Input(2).empty() ? 2 : 3);
  nodes.push_back(fused);
  for (Node& next : following) {
    next.name = fresh(fused.name + "/" + next.op);
    next.outputs = fused.outputs;
    next.inputs[0] = fresh(fused.outputs[0] + "/" + nodes.back().op);
    nodes.back().outputs[0] = next.inputs[0];
    nodes.push_back(std::move(next));
  }
}

// Whether the factor and the transposes of a FusedMatMul can all go into its weights.
bool IsPlainProduct(const Node& fused, const Model& model) {
  const Tensor* weights = model.Constant(fused.Input(1));
  return weights && weights->type() == Type::kFloat && weights->rank() == 2 &&
         weights->size() > 0 && fused.Int("transA", 0) == 0 && fused.Int("transBatchA", 0) == 0 &&
         fused.Int("transBatchB", 0) == 0;
}

Node UnfuseProduct(const Node& fused, Model& model, NameSource& fresh) {
  // The rows along axis 1 are those of the transpose.
  Matrix rows = ChannelRows(model.constants.at(fused.inputs[1]), fused.Int("transB", 0) ? 1 : 0);
  for (float& weight : rows.values) weight *= fused.Get("alpha", 1.0F);
  std::string weights = fused.inputs[1];
  if (!model.SoleConsumer(weights)) weights = fresh(weights);
  model.constants[weights] = Tensor::Floats({rows.rows, rows.columns}, rows.values);
  return {"MatMul", {fused.inputs[0], weights}, fused.outputs, {}, fused.name};
}

}  // namespace

void UnfuseLayers(Model& model) {
  if (!model.opsets.contains("com.microsoft")) return;
  NameSource fresh(model);
  std::vector<Node> nodes;
  for (const Node& node : model.graph.nodes()) {
    const bool is_runtimes = node.domain == "com.microsoft";
    if (is_runtimes && (node.op == "FusedConv" || node.op == "FusedGemm")) {
      UnfuseActivation(node, model, fresh, nodes);
    } else if (is_runtimes && node.op == "FusedMatMul" && IsPlainProduct(node, model)) {
      nodes.push_back(UnfuseProduct(node, model, fresh));
    } else {
      nodes.push_back(node);
    }
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
