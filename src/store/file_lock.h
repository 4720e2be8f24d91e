#pragma once

#include <filesystem>

#include "src/base/workers.h"

namespace quantplan {

// A file of the cache, open and locked for as long as this lives. So of several processes that need
// the same measurement, one makes it and the others wait.
class FileLock {
 public:
  // Creates the file and its folder, and marks the file as just used. Throws InputError.
  FileLock(const std::filesystem::path& path, const Workers& workers);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  [[nodiscard]] int descriptor() const { return file_; }

 private:
  int file_ = -1;
};

}  // namespace quantplan
