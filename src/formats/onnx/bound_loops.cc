// A Loop runs for as long as its model says, and a damaged one may never end. ONNX has no operator
// that raises an error, so each body gets a lookup that goes out of range:
//
//   Gather([0], iteration / kMostIterations)
#include <format>

#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

void AddIterationGuard(int serial, onnx::GraphProto& body) {
  const auto name = [&](const char* part) {
    return std::format("{}{}/{}", kLoopGuard, serial, part);
  };
  const auto constant = [&](const char* part, int64_t value) {
    onnx::TensorProto& proto = *body.add_initializer();
    proto.set_name(name(part));
    WriteTensor(Tensor::Int64s({value}), proto);
    return name(part);
  };
  const auto apply = [&](const char* op, const Names& inputs) {
    onnx::NodeProto& node = *body.add_node();
    node.set_op_type(op);
    node.set_name(name(op));
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(name(op));
    return name(op);
  };
  const std::string excess =
      apply("Div", {body.input(0).name(), constant("most", kMostIterations)});
  apply("Gather", {constant("table", 0), excess});
}

}  // namespace

std::optional<std::string> WithBoundedLoops(std::string_view bytes) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes)) return std::nullopt;
  int loops = 0;
  ForEachGraph(*proto.mutable_graph(), [&](onnx::GraphProto& graph) {
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      onnx::AttributeProto* body = FindAttribute(node, "body");
      if (node.op_type() == "Loop" && body && !body->g().input().empty())
        AddIterationGuard(loops++, *body->mutable_g());
    }
  });
  if (loops == 0) return std::nullopt;
  return proto.SerializeAsString();
}

}  // namespace quantplan
