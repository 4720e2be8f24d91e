// Tensors on disk, for a model that is too large to hold in memory with its measurements.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "src/base/files.h"
#include "src/base/matrix.h"
#include "src/store/file_lock.h"
#include "src/store/mapped_bytes.h"

namespace quantplan {

// A folder of named entries. Each appears whole or not at all, so a run that was killed can go on
// from those that it finds. Several threads may use it at once, each on its own entries.
class TensorStore {
 public:
  // `key` is all that the entries depend on. Without a cache, they last as long as this does.
  TensorStore(const std::filesystem::path& cache, std::string_view key, const Workers& workers);

  [[nodiscard]] bool Has(const std::string& name) const;
  void Remove(const std::string& name) const;

  // Stores the pieces end to end. Throws InputError if the disk is full.
  void Write(const std::string& name, std::span<const std::span<const std::byte>> pieces) const;
  // If the entry has been damaged, this empties the store and throws InputError.
  [[nodiscard]] MappedBytes Map(const std::string& name) const;

  template <typename Values>
  void WriteValues(const std::string& name, const Values& values) const {
    const std::span<const std::byte> bytes = std::as_bytes(std::span{values});
    Write(name, {&bytes, 1});
  }
  // For a vector of plain values, or a string.
  template <typename Values>
  [[nodiscard]] Values ReadValues(const std::string& name) const {
    const MappedBytes bytes = Map(name);
    Values values;
    values.resize(bytes.size() / sizeof(values[0]));
    auto* next = reinterpret_cast<char*>(values.data());
    bytes.ReadInPieces([&](std::string_view piece) { next += piece.copy(next, piece.size()); });
    return values;
  }
  [[nodiscard]] Matrix ReadMatrix(const std::string& name, int64_t columns) const;

 private:
  std::optional<ScratchFolder> scratch_;
  std::filesystem::path folder_;
  std::optional<FileLock> lock_;
};

}  // namespace quantplan
