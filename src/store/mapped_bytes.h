#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

namespace quantplan {

// A part of a file that is mapped into memory. Copies share the mapping, which outlives the file's
// name.
class MappedBytes {
 public:
  MappedBytes() = default;
  // Throws InputError.
  explicit MappedBytes(const std::filesystem::path& path);

  [[nodiscard]] int64_t size() const { return std::ssize(bytes_); }
  // The range must lie within these bytes.
  [[nodiscard]] MappedBytes Part(int64_t offset, int64_t size) const;

  // Lends the bytes, and then gives their pages back, so that what has been read takes no memory.
  void Read(const std::function<void(std::string_view)>& use) const;
  // The same for a few megabytes at a time.
  void ReadInPieces(const std::function<void(std::string_view)>& use) const;

 private:
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
};

}  // namespace quantplan
