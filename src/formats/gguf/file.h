// A GGUF file's metadata and tensors, read and written through ggml.
#pragma once

#include <iosfwd>
#include <map>
#include <optional>
#include <string>

#include "src/base/matrix.h"
#include "src/data/input_file.h"
#include "src/model/tensor.h"
#include "src/store/mapped_bytes.h"

struct gguf_context;

namespace quantplan::gguf {

// A tensor as a file holds it. A vector has one row.
struct StoredTensor {
  int type = 0;  // Of ggml's `enum ggml_type`.
  Shape shape;   // With the length of a row last.
  MappedBytes bytes;

  [[nodiscard]] int64_t columns() const { return shape.back(); }
  [[nodiscard]] int64_t rows() const { return ElementCount(shape) / columns(); }
  // 1 for a float type.
  [[nodiscard]] int64_t block_size() const;

  // Writes the values of as many rows as `values` has room for, from `first` on.
  void Decode(int64_t first, std::span<float> values) const;
  // At most `count`.
  [[nodiscard]] Matrix Rows(int64_t first, int64_t count) const;
  [[nodiscard]] Tensor Floats() const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// By its first bytes. False if it cannot be read.
bool IsGguf(const std::filesystem::path& path);

class File {
 public:
  // Throws InputError unless the file is whole, and all its tensors are float.
  explicit File(const InputFile& file);

  [[nodiscard]] const InputFile& source() const { return source_; }
  [[nodiscard]] const StoredTensors& tensors() const { return tensors_; }
  [[nodiscard]] int64_t alignment() const;

  // Nothing if the key is absent. These throw InputError if its value is of another kind.
  [[nodiscard]] std::optional<double> Number(const std::string& key) const;
  [[nodiscard]] std::optional<std::string> Text(const std::string& key) const;

  // Writes the file again with these tensors, which have the names and shapes of its own.
  void Write(const StoredTensors& tensors, std::ostream& out) const;
  // The size of all that comes before the tensors there. It does not depend on their types.
  [[nodiscard]] int64_t WrittenHeaderBytes() const;

 private:
  [[nodiscard]] std::string Header(const StoredTensors& tensors) const;

  InputFile source_;
  MappedBytes bytes_;
  std::shared_ptr<gguf_context> context_;
  StoredTensors tensors_;
};

}  // namespace quantplan::gguf
