#include <onnx/onnx_pb.h>

#include <algorithm>

#include "src/base/errors.h"
#include "src/formats/onnx/onnx.h"
#include "src/formats/onnx/proto.h"
#include "src/model/past_inputs.h"

// Declared here because its header takes longer to compile than all of this file.
namespace onnx::inliner {
void InlineLocalFunctions(ModelProto& model, bool convert_version);
}

namespace quantplan {
namespace {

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
  std::set<std::string> captured(captures.begin(), captures.end());
  for (const std::string& name : read) {
    if (!local.contains(name) && captured.insert(name).second) captures.push_back(name);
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
    case onnx::AttributeProto::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case onnx::AttributeProto::TENSOR:
      if (proto.t().data_type() != onnx::TensorProto::STRING) return ReadTensor(proto.t());
      [[fallthrough]];
    default:
      return OpaqueAttribute{proto.SerializeAsString()};
  }
}

void ListReaders(const onnx::GraphProto& graph, Node& outer) {
  for (const auto& proto : graph.node()) {
    Node node{.op = proto.op_type(),
              .inputs = {proto.input().begin(), proto.input().end()},
              .domain = proto.domain()};
    for (const auto& attribute : proto.attribute()) {
      if (attribute.has_g()) ListReaders(attribute.g(), outer);
      if (attribute.has_i()) node.attributes[attribute.name()] = attribute.i();
    }
    if (std::ranges::find_first_of(node.inputs, outer.captures) != node.inputs.end()) {
      outer.inner.push_back(std::move(node));
    }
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
    if (!attribute.has_g()) continue;
    ScanSubgraph(attribute.g(), inner_names, node.captures);
    ListReaders(attribute.g(), node);
  }
  return node;
}

Port ReadPort(const onnx::ValueInfoProto& proto) {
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
  if (bytes.starts_with("\x93NUMPY") || bytes.starts_with("PK\3\4")) {
    throw InputError(
        "the model is a NumPy array or a zip archive, not an ONNX file. If it is PyTorch's, write "
        "it with torch.onnx.export");
  }
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes) || proto.graph().output().empty()) {
    if (bytes.starts_with("version https://git-lfs")) {
      throw InputError("the model is a Git LFS pointer, not the file itself: run `git lfs pull`");
    }
    throw InputError(
        "the model is truncated, or is not an ONNX file, or is nested too deeply ({} bytes)",
        bytes.size());
  }
  return proto;
}

// The converter of opsets and the runtime both crash on some of these.
void CheckNames(const onnx::GraphProto& graph) {
  std::set<std::string> defined;
  Names undefined;
  ScanSubgraph(graph, defined, undefined);
  if (!undefined.empty())
    throw InputError("the model is malformed: nothing defines the tensor '{}'", undefined[0]);
}

void CheckOperands(const onnx::GraphProto& graph) {
  static const std::set<std::string, std::less<>> kVariadic = {"Concat", "Einsum", "Max",
                                                               "Mean",   "Min",    "Sum"};
  for (const auto& output : graph.output()) {
    if (output.name().empty()) throw InputError("the model is malformed: an output has no name");
  }
  for (const auto& node : graph.node()) {
    CheckAttributeBounds(node);
    if (kVariadic.contains(node.op_type()) && std::ranges::count(node.input(), "") > 0) {
      throw InputError("the model is malformed: a {} has an input without a name", node.op_type());
    }
  }
}

// Layers inside a function could not be quantized, and the converter does not look there.
void InlineFunctions(onnx::ModelProto& proto) try {
  if (!proto.functions().empty()) onnx::inliner::InlineLocalFunctions(proto, true);
} catch (const std::exception& error) {
  throw InputError("cannot inline the model's functions: {}", error.what());
}

void NameNodes(Model& model) {
  NameSource fresh(model);
  std::set<std::string> seen = {""};
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    // This is the name that its draws go by in the source, so they stay the same.
    if (node.IsRandom() && node.name.empty()) node.name = node.outputs[0];
    if (!seen.insert(node.name).second) node.name = fresh(node.name.empty() ? node.op : node.name);
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace

Model ReadOnnx(std::string_view bytes, const std::optional<std::filesystem::path>& folder) {
  onnx::ModelProto proto = Parse(bytes);
  Model model;
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  model.description = {proto.doc_string(), proto.graph().doc_string(), proto.domain(),
                       proto.model_version()};
  // Before the conversion, which would write the sizes that it infers into them.
  for (const auto& output : proto.graph().output()) model.outputs.push_back(ReadPort(output));
  CheckGraphLimits(proto);
  InlineFunctions(proto);
  ForEachGraph(*proto.mutable_graph(), CheckOperands);
  CheckNames(proto.graph());
  // Rewriting a model of our own again would change names that a stored structure refers to.
  const bool rewritten = proto.producer_name() == kProducer;
  if (!rewritten) HoistConstants(*proto.mutable_graph());
  MoveStringsToNodes(*proto.mutable_graph());
  DetachConstants(*proto.mutable_graph(), folder, model);
  if (!rewritten) ComputeInFloat32(*proto.mutable_graph(), model.constants);
  model.source_opset = RaiseOpset(model.constants, proto);
  for (const auto& import : proto.opset_import()) {
    model.opsets[import.domain() == "ai.onnx" ? "" : import.domain()] = import.version();
  }

  const onnx::GraphProto& graph = proto.graph();
  for (const auto& constant : graph.initializer()) {
    model.constants[constant.name()] = ReadTensor(constant);
  }
  for (const auto& input : graph.input()) {
    if (model.Constant(input.name())) continue;
    if (!input.type().has_tensor_type())
      throw InputError("the model's input '{}' is not a tensor", input.name());
    model.inputs.push_back(ReadPort(input));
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
  MarkPastInputs(model);
  return model;
}

std::vector<Node> ListOnnxNodes(std::string_view bytes) {
  const onnx::ModelProto proto = Parse(bytes);
  std::vector<Node> nodes;
  for (const auto& node : proto.graph().node()) {
    nodes.push_back({.op = node.op_type(),
                     .inputs = {node.input().begin(), node.input().end()},
                     .name = node.name()});
  }
  return nodes;
}

}  // namespace quantplan
