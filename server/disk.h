// What a folder needs if it is to outlive a crash, and not to grow without end.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace quantplan {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  // No child process inherits it. Throws std::system_error.
  static Descriptor Open(const std::filesystem::path& path, int flags);

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

// Creates the folder, and keeps other processes out of it while the result lives. Throws
// InputError.
Descriptor LockFolder(const std::filesystem::path& folder);

// Returns once a file, or a folder's list of names, is on the disk. Throws std::system_error.
void Sync(const std::filesystem::path& path);

// Renames a folder once all in it is on the disk, so that it is found whole or not at all.
void Publish(const std::filesystem::path& from, const std::filesystem::path& to);

// The files at any depth, relative to the folder and in order. None if it does not exist.
std::vector<std::string> FilesUnder(const std::filesystem::path& folder);

struct CacheLimits {
  uint64_t bytes = uint64_t{2} << 30;
  double hours = 30 * 24;  // Since the last use.
  // Otherwise the newest measurement stays whatever its size. That of a GGUF model always does.
  bool is_strict = false;
};

// The measurements get a folder of their own, so that trimming can delete nothing else.
std::filesystem::path MeasurementsIn(const std::filesystem::path& cache);
// Deletes the least recently used until the limits hold. A measurement is a file, or a folder that
// goes as a whole, and never while its file "lock" is locked.
void TrimMeasurements(const std::filesystem::path& cache, const CacheLimits& limits = {});

// Of a process, or 0 if it has gone.
uint64_t ResidentBytes(int pid);

}  // namespace quantplan
