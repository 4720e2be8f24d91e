// ONNX Runtime rewrites what stands between a DequantizeLinear and a QuantizeLinear, and some of
// its rewrites do not know what later opsets added. It then refuses the file, or computes something
// else. So those operators get a neighbour that changes no value and that no rewrite looks through.
#include <algorithm>

#include "src/passes/fold.h"

namespace quantplan {
namespace {

bool IsAllOnes(const Ints& values) { return std::ranges::count(values, 1) == std::ssize(values); }

// Its integer AveragePool has no dilations. And where a window juts out past the padding, it
// divides by the whole window.
bool HasWrongIntegerPool(const Node& node) {
  const bool counts_overhang = node.Int("ceil_mode", 0) && node.Int("count_include_pad", 0);
  return node.Is("AveragePool") && (counts_overhang || node.attributes.contains("dilations"));
}

// It moves these to NHWC by permuting their sizes, as if there were one for every axis.
bool NamesSomeAxes(const Node& node) {
  if (node.Is("Pad")) return !node.Input(3).empty();
  return (node.Is("Resize") || node.Is("CenterCropPad")) && node.attributes.contains("axes");
}

// Before:  x -> AveragePool -> y
// After:   x -> AveragePool -> Sum -> y
void KeepFromIntegerKernel(Node& pool, NameSource& fresh, std::vector<Node>& nodes) {
  const std::string pooled = fresh(pool.outputs[0] + "/pooled");
  nodes.push_back({"Sum", {pooled}, pool.outputs, {}, fresh(pool.name + "/in_float")});
  pool.outputs = {pooled};
}

// Before:  x -> Resize -> y
// After:   x -> Flatten -> Reshape(Shape(x)) -> Resize -> y
void KeepLayout(Node& node, NameSource& fresh, std::vector<Node>& nodes) {
  const auto apply = [&](const char* op, const Names& inputs) {
    const std::string result = fresh(node.name + "/" + op);
    nodes.push_back({op, inputs, {result}, {}, fresh(result)});
    return result;
  };
  const std::string rows = apply("Flatten", {node.Input(0)});
  const std::string sizes = apply("Shape", {node.Input(0)});
  node.inputs[0] = apply("Reshape", {rows, sizes});
}

}  // namespace

void RespellForRuntime(Model& model) {
  NameSource fresh(model);
  std::vector<Node> nodes;
  for (Node node : model.graph.nodes()) {
    if (node.Is("AveragePool") && IsAllOnes(node.Get("dilations", Ints{})))
      node.attributes.erase("dilations");
    if (HasWrongIntegerPool(node)) KeepFromIntegerKernel(node, fresh, nodes);
    if (!node.inputs.empty() && NamesSomeAxes(node)) KeepLayout(node, fresh, nodes);
    nodes.push_back(std::move(node));
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
