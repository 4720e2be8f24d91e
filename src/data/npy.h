// NumPy's .npy and .npz files.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "src/data/input_file.h"
#include "src/model/node.h"

namespace quantplan {

// An array on disk, read a few rows at a time by any number of threads.
class ArrayFile {
 public:
  // Picks, from the keys of a .npz, those to read.
  using Choice = std::function<Names(const Names& keys)>;

  // Every array of a .npz by its key, or that of a .npy under the empty key. `label` names the file
  // in messages. Throws InputError.
  static std::map<std::string, ArrayFile> Open(const std::filesystem::path& path,
                                               const std::string& label, const Choice& choose = {});
  // The keys of a .npz, or none for a .npy.
  static Names Keys(const InputFile& file);
  // A file of bare little-endian values, as rows of the given shape.
  static ArrayFile OpenRaw(const InputFile& file, Type type, const Shape& row);

  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

  // A range of the first axis, in row-major order and the machine's byte order.
  [[nodiscard]] Tensor Rows(int64_t first, int64_t count) const;

 private:
  ArrayFile(std::shared_ptr<std::FILE> file, std::string label)
      : file_(std::move(file)), label_(std::move(label)) {}
  // The .npy that lies between two offsets of a file.
  ArrayFile(std::shared_ptr<std::FILE> file, std::string label, int64_t begin, int64_t end);
  void RewriteRowMajor();
  void ReadAt(int64_t offset, std::span<char> bytes) const;

  std::shared_ptr<std::FILE> file_;
  std::string label_;
  Type type_ = Type::kUndefined;
  Shape shape_;
  bool big_endian_ = false;
  int64_t data_offset_ = 0;
};

std::string WriteNpy(const Tensor& tensor);
std::string WriteNpz(const Tensors& arrays);

}  // namespace quantplan
