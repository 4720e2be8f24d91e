#include <algorithm>
#include <cmath>
#include <memory>
#include <span>

#include "src/base/errors.h"
#include "src/formats/tflite/file.h"

namespace quantplan::tflite {
namespace {

using flatbuffers::Table;
using flatbuffers::TypeTable;

constexpr uint32_t kFormatVersion = 3;
constexpr int kHighestRank = 8;
constexpr double kMostElements = 1 << 30;
// Tables may share their parts, so a small file could unpack to any size.
constexpr size_t kMostGrowth = 64;

// Walks a verified file beside the schema, to find what the schema leaves out.
class Audit {
 public:
  Audit(std::string_view bytes, const flatbuffers::Verifier& verifier)
      : verifier_(verifier), allowance_(kMostGrowth * bytes.size()) {}

  void Spend(size_t bytes) {
    if (bytes > allowance_) {
      throw InputError("the model unpacks to over {} times the size of its file", kMostGrowth);
    }
    allowance_ -= bytes;
  }

  void Visit(const Table& table, const TypeTable& type, std::string_view place) {
    const size_t end = flatbuffers::ReadScalar<flatbuffers::voffset_t>(table.GetVTable());
    Spend(end);
    for (size_t id = 0, at = 4; at < end; ++id, at += 2) {
      if (!table.CheckField(at)) continue;
      if (id >= type.num_elems) {
        unread.push_back(std::format("field {} of '{}'", id, place));
        return;
      }
      VisitField(table, at, type.type_codes[id], type, type.names[id]);
    }
  }

  Names unread;

 private:
  void VisitField(const Table& table, size_t at, flatbuffers::TypeCode code, const TypeTable& owner,
                  std::string_view name) {
    using Tables = flatbuffers::Vector<flatbuffers::Offset<Table>>;
    if (code.is_repeating || code.base_type == flatbuffers::ET_STRING) {
      Spend(table.GetPointer<const flatbuffers::Vector<uint8_t>*>(at)->size());
    }
    if (code.base_type != flatbuffers::ET_SEQUENCE) return;
    const TypeTable& type = *owner.type_refs[code.sequence_ref]();
    if (code.is_repeating) {
      for (const Table* item : *table.GetPointer<const Tables*>(at)) Visit(*item, type, name);
    } else if (type.st == flatbuffers::ST_TABLE) {
      Visit(*table.GetPointer<const Table*>(at), type, name);
    } else {
      VisitUnion(*table.GetPointer<const Table*>(at), table.GetField<uint8_t>(at - 2, 0), type,
                 name);
    }
  }

  void VisitUnion(const Table& table, uint8_t kind, const TypeTable& type, std::string_view name) {
    for (size_t member = 1; member < type.num_elems; ++member) {
      if ((type.values ? type.values[member] : static_cast<int64_t>(member)) != kind) continue;
      return Visit(table, *type.type_refs[type.type_codes[member].sequence_ref](), name);
    }
    // The verifier skips members that it does not know.
    if (!table.VerifyTableStart(verifier_)) throw InputError("the model is damaged");
    verifier_.EndTable();
    Visit(table, *schema::UnreadTypeTable(), name);
  }

  flatbuffers::Verifier verifier_;
  size_t allowance_;
};

template <typename T>
const T& At(const std::vector<T>& items, int64_t index, std::string_view kind) {
  if (index < 0 || index >= std::ssize(items)) {
    throw InputError("the model is damaged: it refers to {} {} of {}", kind, index, items.size());
  }
  return items[index];
}

using Bytes = std::shared_ptr<std::string>;

Bytes ReadBuffer(const schema::Buffer& buffer, std::string_view file, Audit& audit) {
  if (buffer.offset() <= 1) {  // 1 is a placeholder.
    const auto* bytes = buffer.bytes();
    return std::make_shared<std::string>(bytes ? reinterpret_cast<const char*>(bytes->data()) : "",
                                         bytes ? bytes->size() : 0);
  }
  if (buffer.offset() > file.size() || buffer.size() > file.size() - buffer.offset()) {
    throw InputError("the model is truncated: a buffer lies beyond the end of the file");
  }
  audit.Spend(buffer.size());
  return std::make_shared<std::string>(file.substr(buffer.offset(), buffer.size()));
}

Variable ReadVariable(const schema::TensorEntry& entry, const std::vector<Bytes>& buffers,
                      Audit& audit) {
  Variable tensor;
  entry.UnPackTo(&tensor);
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  for (const Shape& sizes : {shape, tensor.Sizes()}) {
    double elements = 1;
    for (const int64_t size : sizes) elements *= std::max(1.0, std::abs(static_cast<double>(size)));
    if (tensor.rank() > kHighestRank || elements > kMostElements) {
      throw InputError("the tensor '{}' has over {} axes or 2^30 elements", tensor.name,
                       kHighestRank);
    }
  }
  const Bytes& bytes = At(buffers, tensor.buffer, "buffer");
  if (bytes->empty()) return tensor;

  audit.Spend(bytes->size());
  const Type type = TypeOf(tensor.type);
  const std::shared_ptr<void> data(bytes, bytes->data());
  tensor.data = type == Type::kUndefined ? Tensor(Type::kUint8, {std::ssize(*bytes)}, data)
                : tensor.sparsity ? Tensor(type, {std::ssize(*bytes) * 8 / BitsOf(type)}, data)
                                  : Tensor(type, shape, data);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      tensor.data.byte_size() > std::ssize(*bytes)) {
    throw InputError("the model is damaged: the tensor '{}' has shape {} but {} bytes", tensor.name,
                     ShapeText(shape), bytes->size());
  }
  return tensor;
}

// A list that is left out is empty.
template <typename T>
auto Items(const flatbuffers::Vector<T>* list) {
  std::vector<typename flatbuffers::Vector<T>::return_type> items;
  for (size_t i = 0; list && i < list->size(); ++i) items.push_back(list->Get(i));
  return items;
}

Operator ReadOperator(const schema::OperatorEntry& entry,
                      const std::vector<const schema::Opcode*>& opcodes, const Subgraph& graph) {
  Operator op;
  entry.UnPackTo(&op);
  if (!entry.options()) op.options.type = schema::Options::NONE;
  if (!entry.later_options()) op.later_options.type = schema::LaterOptions::NONE;
  const schema::Opcode& opcode = *At(opcodes, op.opcode, "operator code");
  op.code = std::max(opcode.code(), static_cast<Op>(opcode.short_code()));
  op.version = opcode.version();
  op.custom_name = flatbuffers::GetString(opcode.custom_name());
  for (const int t : op.inputs) {
    if (t != kAbsent) At(graph.tensors, t, "tensor");
  }
  for (const int t : op.outputs) At(graph.tensors, t, "tensor");
  for (const int t : op.intermediates) At(graph.tensors, t, "tensor");
  if (op.custom_offset > 1) {
    throw InputError("the options of {} are stored outside the model", op.Name());
  }
  return op;
}

Subgraph ReadGraph(const schema::GraphEntry& entry,
                   const std::vector<const schema::Opcode*>& opcodes,
                   const std::vector<Bytes>& buffers, Audit& audit) {
  Subgraph graph{.inputs = Items(entry.inputs()),
                 .outputs = Items(entry.outputs()),
                 .name = flatbuffers::GetString(entry.name()),
                 .debug_index = entry.debug_index()};
  for (const auto* tensor : Items(entry.tensors()))
    graph.tensors.push_back(ReadVariable(*tensor, buffers, audit));
  for (const auto* op : Items(entry.operators())) {
    audit.Spend(graph.operators.emplace_back(ReadOperator(*op, opcodes, graph)).custom_name.size());
  }
  for (const int t : graph.inputs) At(graph.tensors, t, "tensor");
  for (const int t : graph.outputs) At(graph.tensors, t, "tensor");
  return graph;
}

}  // namespace

Type TypeOf(Element element) {
  static const std::map<Element, Type> kTypes = {
      {Element::FLOAT32, Type::kFloat},  {Element::FLOAT16, Type::kFloat16},
      {Element::FLOAT64, Type::kDouble}, {Element::BOOL, Type::kBool},
      {Element::INT4, Type::kInt4},      {Element::INT8, Type::kInt8},
      {Element::INT16, Type::kInt16},    {Element::INT32, Type::kInt32},
      {Element::INT64, Type::kInt64},    {Element::UINT8, Type::kUint8},
      {Element::UINT16, Type::kUint16},  {Element::UINT32, Type::kUint32}};
  return kTypes.contains(element) ? kTypes.at(element) : Type::kUndefined;
}

std::string Operator::Name() const {
  if (code == Op::CUSTOM && !custom_name.empty()) return custom_name;
  const std::string name = schema::EnumNameOp(code);
  return name.empty() ? std::format("builtin operator {}", static_cast<int>(code)) : name;
}

File ParseFile(std::string_view bytes) {
  // A copy of its own is aligned, as the accessors assume.
  const std::vector<uint8_t> aligned(bytes.begin(), bytes.end());
  flatbuffers::Verifier verifier(aligned.data(), aligned.size());
  if (!schema::VerifyRootBuffer(verifier)) {
    throw InputError("the TFLite model is truncated or damaged ({} bytes)", bytes.size());
  }
  const schema::Root& root = *schema::GetRoot(aligned.data());
  if (root.version() != kFormatVersion) {
    throw InputError("the model has version {} of the TFLite format, and only {} is read",
                     root.version(), kFormatVersion);
  }
  Audit audit(bytes, verifier);
  audit.Visit(*flatbuffers::GetRoot<Table>(aligned.data()), *schema::RootTypeTable(), "model");

  File file{.description = flatbuffers::GetString(root.description()),
            .archive = Archive::Find(bytes),
            .unread = audit.unread};
  std::vector<Bytes> buffers;
  for (const auto* buffer : Items(root.buffers()))
    buffers.push_back(ReadBuffer(*buffer, bytes, audit));
  const auto opcodes = Items(root.opcodes());
  for (const auto* graph : Items(root.graphs()))
    file.graphs.push_back(ReadGraph(*graph, opcodes, buffers, audit));
  if (file.graphs.empty()) throw InputError("the model has no graph");

  const auto contents = [&](int64_t buffer) {
    audit.Spend(At(buffers, buffer, "buffer")->size());
    return *buffers[buffer];
  };
  for (const auto* entry : Items(root.metadata()))
    file.metadata.emplace_back(flatbuffers::GetString(entry->name()), contents(entry->buffer()));
  for (const int buffer : Items(root.unnamed_metadata()))
    file.unnamed_metadata.push_back(contents(buffer));
  for (const auto* entry : Items(root.signatures())) {
    schema::SignatureT& signature = file.signatures.emplace_back();
    entry->UnPackTo(&signature);
    const Subgraph& graph = At(file.graphs, signature.graph, "graph");
    for (const auto* bindings : {&signature.inputs, &signature.outputs}) {
      for (const auto& binding : *bindings) At(graph.tensors, binding->tensor, "tensor");
    }
  }
  return file;
}

}  // namespace quantplan::tflite
