#include <algorithm>
#include <format>

#include "src/formats/onnx/proto.h"

namespace quantplan {

onnx::AttributeProto* FindAttribute(onnx::NodeProto& node, std::string_view name) {
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, name, &onnx::AttributeProto::name);
  return found == attributes.end() ? nullptr : &*found;
}

void RemoveAttribute(onnx::NodeProto& node, std::string_view name) {
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, name, &onnx::AttributeProto::name);
  if (found != attributes.end()) attributes.erase(found);
}

onnx::AttributeProto& AddAttribute(onnx::NodeProto& node, const char* name,
                                   onnx::AttributeProto::AttributeType type) {
  RemoveAttribute(node, name);
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

int64_t StandardOpset(const onnx::ModelProto& proto) {
  int64_t opset = 0;
  for (const auto& import : proto.opset_import()) {
    if (import.domain().empty() || import.domain() == "ai.onnx") opset = import.version();
  }
  return opset;
}

onnx::NodeProto& Expansion::Emit(const char* op, const Names& inputs) {
  onnx::NodeProto& node = *graph_.add_node();
  node.set_op_type(op);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(std::format("{}/{}_{}", result_, op, graph_.node_size()));
  return node;
}

std::string Expansion::Constant(const Tensor& value) {
  onnx::NodeProto& node = Emit("Constant", {});
  WriteTensor(value, *AddAttribute(node, "value", onnx::AttributeProto::TENSOR).mutable_t());
  return node.output(0);
}

void ExpandNodes(onnx::GraphProto& main,
                 const std::function<bool(onnx::NodeProto&, onnx::GraphProto&)>& expand) {
  ForEachGraph(main, [&](onnx::GraphProto& graph) {
    google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    for (onnx::NodeProto& node : nodes) {
      const bool is_standard = node.domain().empty() || node.domain() == "ai.onnx";
      if (!is_standard || node.output().empty() || !expand(node, graph))
        graph.add_node()->Swap(&node);
    }
  });
}

}  // namespace quantplan
