#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstring>

#include "src/base/errors.h"
#include "src/model/onnx_file.h"

// Declared here because the converter's header takes longer to compile than all of this file.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& model, int target_version);
}

namespace quantplan {
namespace {

constexpr int64_t kNewestOpset = 25;  // That ONNX Runtime takes.

template <typename Field>
Tensor FromField(Type stored_as, const Field& field) {
  Tensor flat(stored_as, {field.size()});
  std::memcpy(flat.As<char>().data(), field.data(), flat.byte_size());
  return flat;
}

// The elements of a tensor that has no raw_data, flat and in its own type.
Tensor FromTypedFields(const onnx::TensorProto& proto, Type type) {
  switch (type) {
    case Type::kFloat:
      return FromField(type, proto.float_data());
    case Type::kDouble:
      return FromField(type, proto.double_data());
    case Type::kInt64:
      return FromField(type, proto.int64_data());
    case Type::kUint32:
    case Type::kUint64:
      return FromField(Type::kUint64, proto.uint64_data()).Cast(type);
    case Type::kFloat16:
      return FromField(Type::kInt32, proto.int32_data()).Cast(Type::kUint16);
    case Type::kInt4:
    case Type::kUint4:
      return FromField(Type::kInt32, proto.int32_data()).Cast(Type::kUint8);
    default:
      return FromField(Type::kInt32, proto.int32_data()).Cast(type);
  }
}

Tensor ReadTensor(const onnx::TensorProto& proto) {
  const auto type = static_cast<Type>(proto.data_type());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    throw InputError("the tensor '{}' is in an external file: save the model as one file",
                     proto.name());
  }
  if (BitsOf(type) == 0) {
    throw InputError("the tensor '{}' has an unsupported type, {}", proto.name(), NameOf(type));
  }
  const Tensor typed = proto.has_raw_data() ? Tensor() : FromTypedFields(proto, type);
  const std::string_view bytes = proto.has_raw_data() ? proto.raw_data() : typed.bytes();
  const Shape shape(proto.dims().begin(), proto.dims().end());
  double bits = BitsOf(type);  // In floating point, since the sizes may be made to overflow.
  for (const int64_t size : shape) bits *= size < 0 ? NAN : static_cast<double>(size);
  if (std::ceil(bits / 8) != static_cast<double>(bytes.size())) {
    throw InputError("the model is damaged: the tensor '{}' has shape {} but {} bytes",
                     proto.name(), ShapeText(shape), bytes.size());
  }
  Tensor tensor(type, shape);
  std::ranges::copy(bytes, tensor.As<char>().begin());
  return tensor;
}

// Adds the names that a subgraph defines to `defined`, and those it takes from outside to
// `captures`.
void ScanSubgraph(const onnx::GraphProto& graph, std::set<std::string>& defined, Names& captures) {
  std::set<std::string> local = {""};
  Names read;
  for (const auto& input : graph.input()) local.insert(input.name());
  for (const auto& constant : graph.initializer()) local.insert(constant.name());
  for (const auto& output : graph.output()) read.push_back(output.name());
  for (const auto& node : graph.node()) {
    local.insert(node.output().begin(), node.output().end());
    read.insert(read.end(), node.input().begin(), node.input().end());
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) ScanSubgraph(attribute.g(), defined, read);
    }
  }
  for (const std::string& name : read) {
    if (!local.contains(name) && std::ranges::count(captures, name) == 0) captures.push_back(name);
  }
  defined.merge(local);
}

Attribute ReadAttribute(const onnx::AttributeProto& proto) {
  switch (proto.type()) {
    case onnx::AttributeProto::INT:
      return proto.i();
    case onnx::AttributeProto::FLOAT:
      return proto.f();
    case onnx::AttributeProto::STRING:
      return proto.s();
    case onnx::AttributeProto::INTS:
      return Ints(proto.ints().begin(), proto.ints().end());
    case onnx::AttributeProto::TENSOR:
      return ReadTensor(proto.t());
    default:
      return OpaqueAttribute{proto.SerializeAsString()};
  }
}

Node ReadNode(const onnx::NodeProto& proto, std::set<std::string>& inner_names) {
  Node node{.op = proto.op_type(),
            .inputs = {proto.input().begin(), proto.input().end()},
            .outputs = {proto.output().begin(), proto.output().end()},
            .name = proto.name(),
            .domain = proto.domain() == "ai.onnx" ? "" : proto.domain()};
  if (node.outputs.empty()) throw InputError("the model is malformed: a {} has no output", node.op);
  for (const auto& attribute : proto.attribute()) {
    node.attributes[attribute.name()] = ReadAttribute(attribute);
    if (attribute.has_g()) ScanSubgraph(attribute.g(), inner_names, node.captures);
  }
  return node;
}

Port ReadPort(const onnx::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) {
    throw InputError("the model's input or output '{}' is not a tensor", proto.name());
  }
  const auto& tensor = proto.type().tensor_type();
  Port port{.name = proto.name(),
            .type = static_cast<Type>(tensor.elem_type()),
            .declaration = proto.SerializeAsString()};
  if (tensor.has_shape()) {
    port.shape.emplace();
    for (const auto& size : tensor.shape().dim()) {
      port.shape->push_back(size.dim_value() > 0 ? size.dim_value() : -1);
    }
  }
  return port;
}

onnx::ModelProto Parse(std::string_view bytes) {
  if (bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3") {
    throw InputError("the model is a TFLite file, and only ONNX models are read");
  }
  if (bytes.starts_with("\x93NUMPY") || bytes.starts_with("PK\3\4")) {
    throw InputError("the model is a NumPy array or a zip archive, not an ONNX file");
  }
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes) || proto.graph().output().empty()) {
    throw InputError("the model is truncated, or is not an ONNX file ({} bytes)", bytes.size());
  }
  return proto;
}

void RaiseOpset(onnx::ModelProto& proto) {
  int64_t opset = 0;
  for (const auto& import : proto.opset_import()) {
    if (import.domain().empty() || import.domain() == "ai.onnx") opset = import.version();
  }
  // The list follows the graph in the file, so a cut there leaves a graph that parses.
  if (opset == 0) throw InputError("the model is truncated: it names no ONNX opset");
  if (opset > kNewestOpset) {
    throw InputError("the model has opset {}, and the newest that runs is {}", opset, kNewestOpset);
  }
  if (opset >= kLeastOpset) return;
  proto.set_ir_version(std::max<int64_t>(proto.ir_version(), 4));  // Constants need not be inputs.
  try {
    proto = onnx::version_conversion::ConvertVersion(proto, kLeastOpset);
  } catch (const std::exception& error) {
    throw InputError("cannot raise the model from opset {} to {}: {}", opset, kLeastOpset,
                     error.what());
  }
}

void NameNodes(Model& model) {
  NameSource fresh(model);
  std::set<std::string> seen = {""};
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    if (!seen.insert(node.name).second) node.name = fresh(node.name.empty() ? node.op : node.name);
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace

Model ReadOnnx(std::string_view bytes) {
  onnx::ModelProto proto = Parse(bytes);
  Model model;
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  // Before the conversion, which would write the sizes that it infers into them.
  for (const auto& output : proto.graph().output()) model.outputs.push_back(ReadPort(output));
  RaiseOpset(proto);
  for (const auto& import : proto.opset_import()) {
    model.opsets[import.domain() == "ai.onnx" ? "" : import.domain()] = import.version();
  }

  const onnx::GraphProto& graph = proto.graph();
  for (const auto& constant : graph.initializer()) {
    model.constants[constant.name()] = ReadTensor(constant);
  }
  for (const auto& input : graph.input()) {
    if (!model.Constant(input.name())) model.inputs.push_back(ReadPort(input));
  }
  std::vector<Node> nodes;
  for (const auto& node_proto : graph.node()) {
    Node node = ReadNode(node_proto, model.inner_names);
    if (const Tensor value = node.Get("value", Tensor()); node.Is("Constant") && value.defined()) {
      model.constants[node.outputs[0]] = value;
    } else {
      nodes.push_back(std::move(node));
    }
  }
  model.graph = Graph(std::move(nodes));
  NameNodes(model);
  return model;
}

}  // namespace quantplan
