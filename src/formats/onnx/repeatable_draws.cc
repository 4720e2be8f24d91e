// Before:  x -> RandomNormalLike -> y
// After:   y = Reshape(table[(draw + 0, 1, 2, ...) mod length], Shape(x))
//
// A seed would not do. A runtime's generator moves on with each run, so two models would agree only
// if they ran the same samples in the same order, and one thread at a time.
#include <algorithm>
#include <random>

#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

constexpr int64_t kTableLength = 65521;  // A prime, so that no row of a tensor repeats another.

bool DrawsNumbers(const onnx::NodeProto& node) {
  const bool has_operand = node.input_size() == 1;
  if (node.op_type() == "RandomNormal" || node.op_type() == "RandomUniform") return true;
  return has_operand && Node{.op = node.op_type()}.IsRandom();
}

// Each node has numbers of its own, from its distribution.
Tensor TableOfDraws(onnx::NodeProto& node) {
  const auto parameter = [&](const char* name, float usual) {
    const onnx::AttributeProto* given = FindAttribute(node, name);
    return given ? given->f() : usual;
  };
  const std::string& name = node.name().empty() ? node.output(0) : node.name();
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> uniform;
  const bool is_normal = node.op_type().starts_with("RandomNormal");
  const float offset = parameter(is_normal ? "mean" : "low", 0);
  const float width = is_normal ? parameter("scale", 1) : parameter("high", 1) - offset;
  const Tensor table(Type::kFloat, {kTableLength});
  for (float& value : table.floats())
    value = offset + width * (is_normal ? normal(random) : uniform(random));
  return table;
}

std::string CastTo(int64_t type, const std::string& values, Expansion& parts) {
  onnx::NodeProto& result = parts.Emit("Cast", {values});
  AddAttribute(result, "to", onnx::AttributeProto::INT).set_i(type);
  return result.output(0);
}

// A node's draws, as floats in the shape of its result.
std::string ReadFromTable(onnx::NodeProto& node, Expansion& parts) {
  const auto number = [&](int64_t value) {
    return parts.Constant(Tensor::Int64s({value}).Reshaped({}));
  };
  std::string shape;
  if (const onnx::AttributeProto* sizes = FindAttribute(node, "shape")) {
    shape = parts.Constant(Tensor::Int64s({sizes->ints().begin(), sizes->ints().end()}));
  } else {
    shape = parts.Apply("Shape", {node.input().empty() ? "" : node.input(0)});
  }
  const std::string count = parts.Apply("Size", {parts.Apply("ConstantOfShape", {shape})});
  const std::string end = parts.Apply("Add", {kDrawInput, count});
  const std::string steps = parts.Apply("Range", {kDrawInput, end, number(1)});
  const std::string positions = parts.Apply("Mod", {steps, number(kTableLength)});
  const std::string flat = parts.Apply("Gather", {parts.Constant(TableOfDraws(node)), positions});
  return parts.Apply("Reshape", {flat, shape});
}

void ExpandRandom(onnx::NodeProto& node, bool has_cast_like, onnx::GraphProto& graph) {
  Expansion parts(node, graph);
  std::string draws = ReadFromTable(node, parts);
  if (node.op_type() == "Bernoulli")
    draws = parts.Apply("Less", {draws, CastTo(onnx::TensorProto::FLOAT, node.input(0), parts)});
  if (const onnx::AttributeProto* type = FindAttribute(node, "dtype")) {
    CastTo(type->i(), draws, parts);
  } else if (has_cast_like && !node.input().empty()) {
    parts.Emit("CastLike", {draws, node.input(0)});
  }
  parts.Finish();
}

}  // namespace

std::optional<std::string> WithRepeatableDraws(std::string_view bytes) {
  // A search of the bytes spares nearly every model the parsing.
  const auto mentions = [&](std::string_view op) {
    return memmem(bytes.data(), bytes.size(), op.data(), op.size()) != nullptr;
  };
  onnx::ModelProto proto;
  const bool may_draw = mentions("Random") || mentions("Bernoulli");
  if (!may_draw || !proto.ParseFromString(bytes)) return std::nullopt;
  const int64_t opset = StandardOpset(proto);
  if (opset < 11) return std::nullopt;  // It has no Range.

  bool has_draws = false;
  ExpandNodes(*proto.mutable_graph(), [&](onnx::NodeProto& node, onnx::GraphProto& graph) {
    if (!DrawsNumbers(node)) return false;
    ExpandRandom(node, opset >= 15, graph);
    has_draws = true;
    return true;
  });
  if (!has_draws) return std::nullopt;
  onnx::ValueInfoProto& input = *proto.mutable_graph()->add_input();
  input.set_name(kDrawInput);
  input.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::INT64);
  input.mutable_type()->mutable_tensor_type()->mutable_shape();
  return proto.SerializeAsString();
}

}  // namespace quantplan
