#include "src/store/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "src/base/errors.h"

namespace quantplan {

namespace {

// Whether the cache was trimmed between opening this file and locking it.
bool WasRemoved(int file, const std::filesystem::path& path) {
  struct stat opened{}, named{};
  fstat(file, &opened);
  return stat(path.c_str(), &named) != 0 || named.st_ino != opened.st_ino;
}

// Returns the locked file, or -1 if another process has it.
int TryToLock(const std::filesystem::path& path) {
  std::error_code ignored;  // Opening the file reports it.
  std::filesystem::create_directories(path.parent_path(), ignored);
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) throw InputError("cannot write {}: {}", path.string(), std::strerror(errno));
  const bool is_taken = flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (!is_taken && !WasRemoved(file, path)) return file;
  close(file);
  return -1;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, const Workers& workers)
    : file_(TryToLock(path)) {
  const bool waits = file_ < 0;
  while (file_ < 0) {
    workers.Report("Waiting for the cache", 0, 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    file_ = TryToLock(path);
  }
  futimens(file_, nullptr);
  try {
    if (waits) workers.Report("Waiting for the cache", 1, 1);
  } catch (...) {
    close(file_);
    throw;
  }
}

FileLock::~FileLock() { close(file_); }

}  // namespace quantplan
