#include <algorithm>
#include <map>
#include <tuple>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite {
namespace {

using flatbuffers::Offset;

// The new index of each tensor that something refers to.
std::map<int, int> Renumbering(const File& file, size_t index) {
  const Subgraph& graph = file.graphs[index];
  std::map<int, int> numbers;
  const auto keep = [&](const std::vector<int>& tensors) {
    for (const int t : tensors) numbers[t];
  };
  keep(graph.inputs), keep(graph.outputs);
  for (const Operator& op : graph.operators)
    keep(op.inputs), keep(op.outputs), keep(op.intermediates);
  for (const schema::SignatureT& signature : file.signatures) {
    if (signature.graph != index) continue;
    for (const auto* bindings : {&signature.inputs, &signature.outputs}) {
      for (const auto& binding : *bindings) numbers[static_cast<int>(binding->tensor)];
    }
  }
  numbers.erase(kAbsent);
  for (int next = 0; auto& [old, number] : numbers) number = next++;
  return numbers;
}

class Packer {
 public:
  explicit Packer(const File& file) : file_(file) { AddBuffer(""); }

  std::string Pack() && {
    std::vector<std::map<int, int>> numbers;
    std::vector<Offset<schema::GraphEntry>> graphs;
    graphs.reserve(file_.graphs.size());
    for (const Subgraph& graph : file_.graphs) {
      graphs.push_back(PackGraph(graph, numbers.emplace_back(Renumbering(file_, numbers.size()))));
    }
    std::vector<Offset<schema::Signature>> signatures;
    for (schema::SignatureT signature : file_.signatures) {
      for (const auto* bindings : {&signature.inputs, &signature.outputs}) {
        for (const auto& binding : *bindings)
          binding->tensor = numbers[signature.graph].at(static_cast<int>(binding->tensor));
      }
      signatures.push_back(schema::CreateSignature(builder_, &signature));
    }
    std::vector<Offset<schema::Metadata>> metadata;
    for (const auto& [name, bytes] : file_.metadata) {
      const uint32_t buffer = NewBuffer(bytes);
      metadata.push_back(schema::CreateMetadata(builder_, builder_.CreateString(name), buffer));
    }
    std::vector<int> unnamed;
    for (const std::string& bytes : file_.unnamed_metadata) unnamed.push_back(NewBuffer(bytes));

    schema::FinishRootBuffer(
        builder_, schema::CreateRootDirect(
                      builder_, 3, &opcodes_, &graphs, file_.description.c_str(), &buffers_,
                      unnamed.empty() ? nullptr : &unnamed, &metadata, &signatures));
    std::string bytes(reinterpret_cast<const char*>(builder_.GetBufferPointer()),
                      builder_.GetSize());
    file_.archive.AppendTo(bytes);
    return bytes;
  }

 private:
  // Metadata never shares a buffer, since tools overwrite it in place.
  uint32_t NewBuffer(std::string_view bytes) {
    const std::vector<uint8_t> data(bytes.begin(), bytes.end());
    buffers_.push_back(schema::CreateBufferDirect(builder_, data.empty() ? nullptr : &data));
    return buffers_.size() - 1;
  }

  uint32_t AddBuffer(std::string_view bytes) {
    const auto [entry, is_new] = buffer_index_.try_emplace(bytes);
    if (is_new) entry->second = NewBuffer(bytes);
    return entry->second;
  }

  // Zero points take 8 bytes a channel, and nearly all are the same list of zeros.
  template <typename T>
  Offset<flatbuffers::Vector<T>> Shared(const std::vector<T>& values) {
    std::string key(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    const auto [entry, is_new] = vectors_.try_emplace({sizeof(T), std::move(key)});
    if (is_new) entry->second = builder_.CreateVector(values).o;
    return entry->second;
  }

  Offset<schema::Quantization> PackQuantization(const schema::QuantizationT* from) {
    if (!from) return {};
    if (from->scales.empty() || !from->low.empty())
      return schema::CreateQuantization(builder_, from);
    const auto scales = Shared(from->scales);
    return schema::CreateQuantization(builder_, 0, 0, scales, Shared(from->zero_points), 0, 0,
                                      from->axis);
  }

  Offset<schema::TensorEntry> PackTensor(const Variable& tensor) {
    const uint32_t buffer = tensor.is_constant() ? AddBuffer(tensor.data.bytes()) : 0;
    const auto name = builder_.CreateString(tensor.name);
    const auto quantization = PackQuantization(tensor.quantization.get());
    const auto sparsity =
        tensor.sparsity ? schema::CreateSparsity(builder_, tensor.sparsity.get()) : 0;
    const auto open_shape = tensor.open_shape.empty() ? 0 : Shared(tensor.open_shape);
    return schema::CreateTensorEntry(builder_, Shared(tensor.shape), tensor.type, buffer, name,
                                     quantization, tensor.is_state, sparsity, open_shape,
                                     tensor.has_rank);
  }

  // A member of the union that the schema leaves out is an empty table.
  template <typename Union>
  Offset<void> PackOptions(const Union& options) {
    const bool is_empty = options.type != decltype(options.type)::NONE && !options.value;
    return is_empty ? schema::CreateUnread(builder_).Union() : options.Pack(builder_);
  }

  uint32_t AddOpcode(const Operator& op) {
    const auto [entry, is_new] =
        opcode_index_.try_emplace({op.code, op.version, op.custom_name}, opcodes_.size());
    if (is_new) {
      const auto short_code =
          static_cast<int8_t>(std::min(op.code, Op::PLACEHOLDER_FOR_GREATER_OP_CODES));
      opcodes_.push_back(schema::CreateOpcodeDirect(
          builder_, short_code, op.code == Op::CUSTOM ? op.custom_name.c_str() : nullptr,
          op.version, op.code));
    }
    return entry->second;
  }

  Offset<schema::GraphEntry> PackGraph(const Subgraph& graph, const std::map<int, int>& numbers) {
    const auto renumbered = [&](std::vector<int> tensors) {
      for (int& t : tensors) t = t == kAbsent ? t : numbers.at(t);
      return tensors;
    };
    std::vector<Offset<schema::TensorEntry>> tensors;
    tensors.reserve(numbers.size());
    for (const auto& [t, number] : numbers) tensors.push_back(PackTensor(graph.tensors[t]));
    std::vector<Offset<schema::OperatorEntry>> operators;
    for (const Operator& op : graph.operators) {
      const uint32_t opcode = AddOpcode(op);
      const Offset<void> options = PackOptions(op.options);
      const Offset<void> later_options = PackOptions(op.later_options);
      const std::vector<int> inputs = renumbered(op.inputs);
      const std::vector<int> outputs = renumbered(op.outputs);
      const std::vector<int> intermediates = renumbered(op.intermediates);
      const std::vector<uint8_t> changes(op.changes_input.begin(), op.changes_input.end());
      const auto unless_empty = [](const auto& list) { return list.empty() ? nullptr : &list; };
      operators.push_back(schema::CreateOperatorEntryDirect(
          builder_, opcode, &inputs, &outputs, op.options.type, options,
          unless_empty(op.custom_options), op.custom_format, unless_empty(changes),
          unless_empty(intermediates), 0, 0, op.later_options.type, later_options, op.debug_index));
    }
    const std::vector<int> inputs = renumbered(graph.inputs);
    const std::vector<int> outputs = renumbered(graph.outputs);
    return schema::CreateGraphEntryDirect(builder_, &tensors, &inputs, &outputs, &operators,
                                          graph.name.c_str(), graph.debug_index);
  }

  const File& file_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Offset<schema::Buffer>> buffers_;
  std::map<std::string_view, uint32_t> buffer_index_;
  std::vector<Offset<schema::Opcode>> opcodes_;
  std::map<std::tuple<Op, int, std::string>, uint32_t> opcode_index_;
  std::map<std::pair<size_t, std::string>, flatbuffers::uoffset_t> vectors_;
};

}  // namespace

std::string SerializeFile(const File& file) { return Packer(file).Pack(); }

}  // namespace quantplan::tflite
