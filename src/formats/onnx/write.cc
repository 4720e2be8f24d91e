#include <onnx/onnx_pb.h>

#include <array>
#include <stdexcept>

#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

constexpr int64_t kMostInlineBytes = 2'000'000'000;  // A file of Protocol Buffers ends at 2 GiB.
constexpr int64_t kLeastExternalBytes = 1 << 16;

void Restore(const std::string& serialized, google::protobuf::MessageLite& proto) {
  if (!proto.ParseFromString(serialized)) throw std::logic_error("a kept proto does not parse");
}

void Declare(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.type()));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
}

void Refer(const Tensor& tensor, int64_t offset, onnx::TensorProto& proto) {
  Declare(tensor, proto);
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : {std::pair<std::string, std::string>("location", kExternalFile),
                                   {"offset", std::to_string(offset)},
                                   {"length", std::to_string(tensor.byte_size())}}) {
    auto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

struct AttributeWriter {
  onnx::AttributeProto& proto;

  void operator()(int64_t value) const {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(value);
  }
  void operator()(float value) const {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(value);
  }
  void operator()(const std::string& value) const {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(value);
  }
  void operator()(const Ints& values) const {
    proto.set_type(onnx::AttributeProto::INTS);
    proto.mutable_ints()->Assign(values.begin(), values.end());
  }
  void operator()(const std::vector<float>& values) const {
    proto.set_type(onnx::AttributeProto::FLOATS);
    proto.mutable_floats()->Assign(values.begin(), values.end());
  }
  void operator()(const Tensor& value) const {
    proto.set_type(onnx::AttributeProto::TENSOR);
    WriteTensor(value, *proto.mutable_t());
  }
  void operator()(const OpaqueAttribute& value) const { Restore(value.proto, proto); }
};

void WriteNode(const Node& node, onnx::NodeProto& proto) {
  proto.set_op_type(node.op);
  if (!node.name.empty()) proto.set_name(node.name);
  if (!node.domain.empty()) proto.set_domain(node.domain);
  proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
  proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
  for (const auto& [name, value] : node.attributes) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    std::visit(AttributeWriter{attribute}, value);
    attribute.set_name(name);
  }
}

void WritePort(const Port& port, onnx::ValueInfoProto& proto) {
  Restore(port.declaration, proto);
  proto.set_name(port.name);
  if (port.type == Type::kUndefined) return;  // The runtime infers it.
  auto& tensor = *proto.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(port.type));
  if (!port.shape || tensor.has_shape()) return;
  auto& shape = *tensor.mutable_shape();
  for (const int64_t size : *port.shape) {
    auto& dim = *shape.add_dim();
    if (size >= 0) dim.set_dim_value(size);
  }
}

// A field that is empty is left out, where setting it would take bytes.
void WriteDescription(const Description& description, onnx::ModelProto& proto) {
  if (!description.doc_string.empty()) proto.set_doc_string(description.doc_string);
  if (!description.graph_doc_string.empty())
    proto.mutable_graph()->set_doc_string(description.graph_doc_string);
  if (!description.domain.empty()) proto.set_domain(description.domain);
  if (description.version != 0) proto.set_model_version(description.version);
}

void WriteGraph(const Model& model, onnx::GraphProto& graph) {
  for (const Port& input : model.inputs) WritePort(input, *graph.add_input());
  for (const Port& output : model.outputs) WritePort(output, *graph.add_output());
  for (const Node& node : model.graph.nodes()) WriteNode(node, *graph.add_node());
}

// The oldest version of the file format that has the opset's types.
int64_t IrVersion(int64_t opset) {
  constexpr std::array kFromOpset13 = {7, 7, 8, 8, 8, 8, 9, 9, 10, 10, 11, 12, 13};
  return kFromOpset13.at(opset - kOldestWrittenOpset);
}

}  // namespace

void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto) {
  Declare(tensor, proto);
  proto.set_raw_data(tensor.bytes());
}

std::string WriteOnnx(const Model& model, Tensors* external) {
  onnx::ModelProto proto;
  proto.set_ir_version(IrVersion(model.opsets.at("")));
  proto.set_producer_name(kProducer);
  WriteDescription(model.description, proto);
  for (const auto& [domain, version] : model.opsets) {
    auto& import = *proto.add_opset_import();
    import.set_domain(domain);
    import.set_version(version);
  }
  for (const auto& [key, value] : model.metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  onnx::GraphProto& graph = *proto.mutable_graph();
  graph.set_name("main");
  WriteGraph(model, graph);
  for (int64_t offset = 0; const auto& [name, tensor] : model.constants) {
    onnx::TensorProto& constant = *graph.add_initializer();
    constant.set_name(name);
    if (external && tensor.byte_size() >= kLeastExternalBytes) {
      (*external)[name] = tensor;
      Refer(tensor, std::exchange(offset, offset + tensor.byte_size()), constant);
    } else {
      WriteTensor(tensor, constant);
    }
  }
  if (model.written_opset != 0) {
    ConvertOpset(model.written_opset, proto);
    proto.set_ir_version(IrVersion(model.written_opset));
  }
  return proto.SerializeAsString();
}

OpaqueAttribute GraphAttribute(const Model& body) {
  onnx::AttributeProto proto;
  proto.set_type(onnx::AttributeProto::GRAPH);
  proto.mutable_g()->set_name("body");
  WriteGraph(body, *proto.mutable_g());
  return {proto.SerializeAsString()};
}

std::map<std::string, std::string> OnnxFiles(const Model& model, const std::string& name) {
  Tensors external;
  std::map<std::string, std::string> files;
  files[name] = WriteOnnx(model, model.ConstantBytes() > kMostInlineBytes ? &external : nullptr);
  for (const auto& [constant, tensor] : external) files[kExternalFile] += tensor.bytes();
  return files;
}

}  // namespace quantplan
