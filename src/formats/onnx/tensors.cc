#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>

#include "src/base/errors.h"
#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLeastDetached = 1024;  // Elements. The opset's converter reads shorter ones.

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

Shape ShapeOf(const onnx::TensorProto& proto) { return {proto.dims().begin(), proto.dims().end()}; }

// What the tensor's type and shape call for.
int64_t DeclaredBytes(const onnx::TensorProto& proto) {
  const auto type = static_cast<Type>(proto.data_type());
  if (BitsOf(type) == 0) {
    throw InputError("the tensor '{}' has an unsupported type, {}", proto.name(), NameOf(type));
  }
  double elements = 1;  // In floating point, since the sizes may be made to overflow.
  for (const int64_t size : proto.dims()) elements *= size < 0 ? NAN : static_cast<double>(size);
  if (!(elements <= kMostTensorElements)) {
    throw InputError("the tensor '{}' has shape {}, and the limit is {} elements", proto.name(),
                     ShapeText(ShapeOf(proto)), kMostTensorElements);
  }
  return (static_cast<int64_t>(elements) * BitsOf(type) + 7) / 8;
}

bool IsExternal(const onnx::TensorProto& proto) {
  return proto.data_location() == onnx::TensorProto::EXTERNAL;
}

Tensor ReadExternal(const onnx::TensorProto& proto, const std::optional<fs::path>& folder,
                    Model& model) {
  if (!folder) {
    throw InputError("the tensor '{}' is in an external file: save the model as one file",
                     proto.name());
  }
  std::map<std::string, std::string> keys;
  for (const auto& entry : proto.external_data()) keys[entry.key()] = entry.value();
  const fs::path location = fs::path(keys["location"]).lexically_normal();
  if (location.empty() || location.is_absolute() || *location.begin() == "..") {
    throw InputError("the external data of '{}' is at '{}', which is outside the model's folder",
                     proto.name(), keys["location"]);
  }
  const fs::path path = *folder / location;
  std::error_code unreadable;
  const uintmax_t size = fs::file_size(path, unreadable);
  if (unreadable) {
    throw InputError("cannot read the model's external data {}: {}", path.string(),
                     unreadable.message());
  }
  uintmax_t offset = 0;
  const std::string& digits = keys["offset"];
  std::from_chars(digits.data(), digits.data() + digits.size(), offset);
  const auto bytes = static_cast<uintmax_t>(DeclaredBytes(proto));
  if (offset > size || bytes > size - offset) {
    throw InputError("the external data {} is truncated: it ends within the tensor '{}'",
                     path.string(), proto.name());
  }
  Tensor tensor(static_cast<Type>(proto.data_type()), ShapeOf(proto));
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset));
  if (!file.read(tensor.As<char>().data(), tensor.byte_size())) {
    throw InputError("cannot read the model's external data {}", path.string());
  }
  model.external_files.insert(path);
  return tensor;
}

void DeclareInput(const onnx::TensorProto& constant, onnx::ValueInfoProto& input) {
  input.set_name(constant.name());
  auto& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(constant.data_type());
  for (const int64_t size : constant.dims()) type.mutable_shape()->add_dim()->set_dim_value(size);
}

}  // namespace

Tensor ReadTensor(const onnx::TensorProto& proto) {
  const int64_t declared = DeclaredBytes(proto);
  const auto type = static_cast<Type>(proto.data_type());
  const Tensor typed = proto.has_raw_data() ? Tensor() : FromTypedFields(proto, type);
  const std::string_view bytes = proto.has_raw_data() ? proto.raw_data() : typed.bytes();
  if (declared != std::ssize(bytes)) {
    throw InputError("the model is damaged: the tensor '{}' has shape {} but {} bytes",
                     proto.name(), ShapeText(ShapeOf(proto)), bytes.size());
  }
  Tensor tensor(type, ShapeOf(proto));
  std::ranges::copy(bytes, tensor.As<char>().begin());
  return tensor;
}

void DetachConstants(onnx::GraphProto& graph, const std::optional<fs::path>& folder, Model& model) {
  int64_t total = 0;
  for (const auto& constant : graph.initializer()) total += DeclaredBytes(constant);
  if (total > kMostConstantBytes) {
    throw InputError("the model has {} bytes of constants, and the limit is {} GiB", total,
                     kMostConstantBytes >> 30);
  }
  const auto put_in_place = [&](onnx::TensorProto& tensor) {
    if (!IsExternal(tensor)) return;
    tensor.set_raw_data(ReadExternal(tensor, folder, model).bytes());
    tensor.clear_external_data();
    tensor.clear_data_location();
  };
  std::set<std::string> inputs;
  for (const auto& input : graph.input()) inputs.insert(input.name());
  google::protobuf::RepeatedPtrField<onnx::TensorProto> kept;
  for (onnx::TensorProto& constant : *graph.mutable_initializer()) {
    if (ElementCount(ShapeOf(constant)) < kLeastDetached) {
      put_in_place(constant);
      kept.Add()->Swap(&constant);
      continue;
    }
    model.constants[constant.name()] =
        IsExternal(constant) ? ReadExternal(constant, folder, model) : ReadTensor(constant);
    if (inputs.insert(constant.name()).second) DeclareInput(constant, *graph.add_input());
    onnx::TensorProto().Swap(&constant);
  }
  graph.mutable_initializer()->Swap(&kept);
  // What is passed on unread must not make the runtime open a file.
  ForEachGraph(graph, [&](onnx::GraphProto& each) {
    if (!each.sparse_initializer().empty()) throw InputError("sparse constants are not supported");
    std::ranges::for_each(*each.mutable_initializer(), put_in_place);
    for (auto& node : *each.mutable_node()) {
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) put_in_place(*attribute.mutable_t());
        for (auto& tensor : *attribute.mutable_tensors()) put_in_place(tensor);
        if (attribute.has_sparse_tensor() || !attribute.sparse_tensors().empty() ||
            !attribute.graphs().empty()) {
          throw InputError("the attribute '{}' of a {} is not supported", attribute.name(),
                           node.op_type());
        }
      }
    }
  });
}

}  // namespace quantplan
