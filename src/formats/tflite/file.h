// A .tflite file in memory, with its buffers and operator codes looked up.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/formats/tflite/schema_generated.h"
#include "src/model/node.h"

namespace quantplan::tflite {

using schema::Element;
using schema::Fused;
using schema::Op;

inline constexpr int kAbsent = -1;  // In place of an optional input.

// Undefined for a type that ONNX Runtime is never given.
Type TypeOf(Element element);

struct Variable : schema::TensorEntryT {
  // Defined for a constant. Flat if it is sparse, and bytes if TypeOf has no type for it.
  Tensor data;
  // How an input or output differs from that of the ONNX source. No file holds these.
  bool is_transposed_port = false;  // It is NHWC here and NCHW there.
  std::optional<Type> source_type;  // Such as float16 for float32, or int64 for int32.

  [[nodiscard]] bool is_constant() const { return data.defined(); }
  [[nodiscard]] bool is_float() const { return type == Element::FLOAT32; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  // With -1 for each size that may change.
  [[nodiscard]] Shape Sizes() const {
    const std::vector<int>& sizes = open_shape.size() == shape.size() ? open_shape : shape;
    return {sizes.begin(), sizes.end()};
  }
};

struct Subgraph;

struct Operator : schema::OperatorEntryT {
  Op code = Op::ADD;
  int version = 1;
  std::string custom_name;
  std::string
      label;  // What plans call it, if its source has names for operators. No file holds it.
  // The graphs that it runs, in float and ready to be lowered. The file keeps them as they were.
  std::vector<std::shared_ptr<const Subgraph>> callees;

  [[nodiscard]] int Input(size_t i) const { return i < inputs.size() ? inputs[i] : kAbsent; }
  // As "CONV_2D", or a custom operator's own.
  [[nodiscard]] std::string Name() const;

  // The format's defaults, if the file gives none of this kind.
  template <typename T>
  [[nodiscard]] T Get() const {
    const bool given = options.type == schema::OptionsUnionTraits<T>::enum_value;
    return given ? *static_cast<const T*>(options.value) : T{};
  }
  template <typename T>
  T& Edit() {
    options.Set(Get<T>());
    return *static_cast<T*>(options.value);
  }
};

struct Subgraph {
  std::vector<Variable> tensors;
  std::vector<Operator> operators;  // In the order of execution.
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::string name;
  int debug_index = -1;
};

// The zip archive that may follow a model, with its labels or vocabulary.
struct Archive {
  std::string bytes;
  std::vector<size_t> offsets;  // Where `bytes` holds a position, counted from its own start.

  static Archive Find(std::string_view file);
  void AppendTo(std::string& file) const;
};

struct File {
  std::vector<Subgraph> graphs;
  std::string description;
  std::vector<std::pair<std::string, std::string>> metadata;
  Names unnamed_metadata;
  std::vector<schema::SignatureT> signatures;
  Archive archive;
  // What the file holds that the schema does not describe, and that writing it would lose.
  Names unread;
};

// Every index in the result is in range, and there is a graph. Throws InputError.
File ParseFile(std::string_view bytes);

// Leaves out the tensors that nothing refers to, and stores equal constants once.
std::string SerializeFile(const File& file);

}  // namespace quantplan::tflite
