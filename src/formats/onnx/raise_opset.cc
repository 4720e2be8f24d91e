// ONNX's converter raises most operators rightly. Those whose meaning it would change are spelt
// anew before it runs, or are given the attributes that keep their meaning afterwards.
#include <onnx/defs/schema.h>

#include <algorithm>

#include "src/base/errors.h"
#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

using onnx::AttributeProto, onnx::NodeProto;

// The converter reads an attribute as the type that it should have, whatever it has.
void CheckAttributeTypes(int64_t opset, const onnx::GraphProto& graph) {
  for (const NodeProto& node : graph.node()) {
    if (!node.domain().empty() && node.domain() != "ai.onnx") continue;
    const onnx::OpSchema* schema =
        onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset));
    if (!schema) continue;
    for (const AttributeProto& attribute : node.attribute()) {
      const auto known = schema->attributes().find(attribute.name());
      if (known == schema->attributes().end() || known->second.type == attribute.type()) continue;
      throw InputError("the model is malformed: the {} of a {} is {}, and must be {}",
                       attribute.name(), node.op_type(),
                       AttributeProto::AttributeType_Name(attribute.type()),
                       AttributeProto::AttributeType_Name(known->second.type));
    }
  }
}

// Until opset 21 it has one scale a group, which is an InstanceNormalization of the groups.
void ExpandGroupNorm(NodeProto& node, onnx::GraphProto& graph) {
  const AttributeProto* groups = FindAttribute(node, "num_groups");
  if (!groups || node.input_size() != 3)
    throw InputError("the model is malformed: a GroupNormalization lacks its groups or an input");
  Expansion parts(node, graph);
  const std::string sizes = parts.Constant(Tensor::Int64s({0, groups->i(), -1}));
  const std::string by_group = parts.Apply("Reshape", {node.input(0), sizes});
  NodeProto& norm = parts.Emit("InstanceNormalization", {by_group, node.input(1), node.input(2)});
  if (const AttributeProto* epsilon = FindAttribute(node, "epsilon"))
    *norm.add_attribute() = *epsilon;
  parts.Emit("Reshape", {norm.output(0), parts.Apply("Shape", {node.input(0)})});
  parts.Finish();
}

// Until opset 13 it takes all the axes from `axis` on as one. The converter allows for that in
// Softmax and LogSoftmax alone.
void ExpandHardmax(NodeProto& node, onnx::GraphProto& graph) {
  const AttributeProto* axis = FindAttribute(node, "axis");
  Expansion parts(node, graph);
  NodeProto& rows = parts.Emit("Flatten", {node.input(0)});
  AddAttribute(rows, "axis", AttributeProto::INT).set_i(axis ? axis->i() : 1);
  NodeProto& chosen = parts.Emit("Hardmax", {rows.output(0)});
  AddAttribute(chosen, "axis", AttributeProto::INT).set_i(1);
  parts.Emit("Reshape", {chosen.output(0), parts.Apply("Shape", {node.input(0)})});
  parts.Finish();
}

bool ExpandChanged(int64_t opset, NodeProto& node, onnx::GraphProto& graph) {
  if (node.op_type() == "GroupNormalization") {
    ExpandGroupNorm(node, graph);
    return true;
  }
  if (node.op_type() == "Hardmax" && opset < 13 && node.input_size() == 1) {
    ExpandHardmax(node, graph);
    return true;
  }
  return false;
}

// Until opset 11, Upsample and Resize map output index i to i / scale, where they now go by the
// pixels' centres. The nearest pixel was the one below where they enlarge, and the one above where
// they shrink.
void KeepOldResizing(onnx::GraphProto& main) {
  std::set<std::string> shrinking;
  const auto note = [&](const std::string& name, const onnx::TensorProto& constant) {
    if (constant.data_type() != onnx::TensorProto::FLOAT || constant.dims_size() != 1) return;
    const Tensor scales = ReadTensor(constant);
    if (std::ranges::any_of(scales.floats(), [](float scale) { return scale < 1; }))
      shrinking.insert(name);
  };
  for (const onnx::TensorProto& constant : main.initializer()) note(constant.name(), constant);
  ExpandNodes(main, [&](NodeProto& node, onnx::GraphProto&) {
    if (node.op_type() != "Resize") return false;
    const bool shrinks = node.input_size() > 2 && shrinking.contains(node.input(2));
    AddAttribute(node, "coordinate_transformation_mode", AttributeProto::STRING)
        .set_s("asymmetric");
    AddAttribute(node, "nearest_mode", AttributeProto::STRING).set_s(shrinks ? "ceil" : "floor");
    return false;
  });
}

}  // namespace

int64_t RaiseOpset(const Tensors& detached, onnx::ModelProto& proto) {
  const int64_t opset = StandardOpset(proto);
  // The list follows the graph in the file, so a cut there leaves a graph that parses.
  if (opset == 0) throw InputError("the model is truncated: it names no ONNX opset");
  if (opset > kNewestOpset) {
    throw InputError("the model has opset {}, and the newest that runs is {}", opset, kNewestOpset);
  }
  if (opset >= kLeastOpset) return opset;
  proto.set_ir_version(std::max<int64_t>(proto.ir_version(), 4));  // Constants need not be inputs.
  ForEachGraph(*proto.mutable_graph(), std::bind_front(CheckAttributeTypes, opset));
  ExpandNodes(*proto.mutable_graph(), std::bind_front(ExpandChanged, opset));
  try {
    ConvertToLeastOpset(detached, proto);
  } catch (const std::exception& error) {
    throw InputError("cannot raise the model from opset {} to {}: {}", opset, kLeastOpset,
                     error.what());
  }
  if (opset < 11) KeepOldResizing(*proto.mutable_graph());
  return opset;
}

}  // namespace quantplan
