// ONNX Runtime rewrites what stands between a DequantizeLinear and a QuantizeLinear, and some of
// its rewrites do not know the attributes that later opsets added. It then refuses the whole file.
#include <algorithm>

#include "src/passes/fold.h"

namespace quantplan {
namespace {

// Its integer AveragePool has no dilations. Those of 1 are dropped. With others, a sum of one term
// after the pool keeps the runtime from choosing that kernel.
void RespellDilatedPool(Node pool, NameSource& fresh, std::vector<Node>& nodes) {
  const Ints dilations = pool.Get("dilations", Ints{});
  if (std::ranges::count(dilations, 1) == std::ssize(dilations)) {
    pool.attributes.erase("dilations");
  } else {
    const std::string pooled = fresh(pool.outputs[0] + "/pooled");
    nodes.push_back({"Sum", {pooled}, pool.outputs, {}, fresh(pool.name + "/in_float")});
    pool.outputs = {pooled};
  }
  nodes.push_back(std::move(pool));
}

// It moves a Resize to NHWC by permuting its scales or sizes, and so needs one for every axis.
// Before:  Resize(x, scales = [2, 2]; axes = [2, 3])
// After:   Resize(x, scales = ScatterElements([1, 1, 1, 1], [2, 3], [2, 2]))
void RespellResize(Node resize, int64_t rank, Model& model, NameSource& fresh,
                   std::vector<Node>& nodes) {
  const auto constant = [&](const Tensor& value) {
    return model.constants.emplace(fresh(resize.name + "/constant"), value).first->first;
  };
  const auto apply = [&](const char* op, const Names& inputs) {
    const std::string result = fresh(resize.name + "/" + op);
    nodes.push_back({op, inputs, {result}, {}, fresh(result)});
    return result;
  };
  const std::string axes = constant(Tensor::Int64s(resize.Get("axes", Ints{})));
  resize.attributes.erase("axes");
  if (resize.Input(3).empty()) {
    const std::string ones = constant(Tensor::Floats({rank}, std::vector<float>(rank, 1)));
    resize.inputs[2] = apply("ScatterElements", {ones, axes, resize.inputs[2]});
  } else {
    const std::string sizes = apply("Shape", {resize.inputs[0]});
    resize.inputs[3] = apply("ScatterElements", {sizes, axes, resize.inputs[3]});
  }
  nodes.push_back(std::move(resize));
}

// The other modes mean something else if every axis is named.
bool StretchesSomeAxes(const Node& node) {
  return node.Is("Resize") && node.attributes.contains("axes") &&
         node.Get<std::string>("keep_aspect_ratio_policy", "stretch") == "stretch" &&
         node.Get<std::string>("coordinate_transformation_mode", "") != "tf_crop_and_resize";
}

}  // namespace

bool RespellForRuntime(Model& model, const Trace& trace) {
  NameSource fresh(model);
  std::vector<Node> nodes;
  bool changed = false;
  for (const Node& node : model.graph.nodes()) {
    if (node.Is("AveragePool") && node.attributes.contains("dilations")) {
      RespellDilatedPool(node, fresh, nodes);
      changed = true;
    } else if (StretchesSomeAxes(node)) {
      RespellResize(node, std::ssize(trace.at(node.inputs[0]).shape), model, fresh, nodes);
      changed = true;
    } else {
      nodes.push_back(node);
    }
  }
  if (!changed) return false;
  model.SetNodes(std::move(nodes));
  FoldConstants(model);
  return true;
}

}  // namespace quantplan
