// NumPy's .npy and .npz files.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "src/model/node.h"

namespace quantplan {

// An array on disk, read a few rows at a time by any number of threads.
class ArrayFile {
 public:
  // Every array of a .npz by its key, or that of a .npy under the empty key. `label` names the file
  // in messages. Throws InputError.
  static std::map<std::string, ArrayFile> Open(const std::filesystem::path& path,
                                               const std::string& label);

  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

  // A range of the first axis, in row-major order and the machine's byte order.
  [[nodiscard]] Tensor Rows(int64_t first, int64_t count) const;

 private:
  ArrayFile(std::shared_ptr<std::FILE> file, std::string label);
  void ReadAt(int64_t offset, std::span<char> bytes) const;
  [[nodiscard]] Tensor Elements(int64_t first, const Shape& shape) const;

  std::shared_ptr<std::FILE> file_;
  std::string label_;
  Type type_ = Type::kUndefined;
  Shape shape_;
  bool big_endian_ = false;
  int64_t data_offset_ = 0;
  Tensor column_major_;  // A Fortran-order array is held whole: its rows are spread over the file.
};

std::string WriteNpy(const Tensor& tensor);
std::string WriteNpz(const Tensors& arrays);

}  // namespace quantplan
