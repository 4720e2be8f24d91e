#include "server/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "src/base/errors.h"

namespace quantplan {
namespace fs = std::filesystem;
namespace {

void Sync(const fs::path& path) {
  if (fsync(Descriptor::Open(path, O_RDONLY).get()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot flush a file");
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor Descriptor::Open(const fs::path& path, int flags) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (fd < 0) throw std::system_error(errno, std::generic_category(), "cannot open a file");
  return Descriptor(fd);
}

Descriptor LockFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot create {}: {}", folder.string(), error.message());
  Descriptor lock = Descriptor::Open(folder, O_RDONLY | O_DIRECTORY);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0)
    throw InputError("{} is in use by another quantplan", folder.string());
  return lock;
}

void Publish(const fs::path& from, const fs::path& to) {
  for (const fs::path& path : fs::recursive_directory_iterator(from)) Sync(path);
  Sync(from);
  fs::rename(from, to);
  Sync(to.parent_path());
}

std::vector<std::string> FilesUnder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code gone, unreadable;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink,
                                         gone);
  for (; entry != end(entry); entry.increment(gone)) {
    if (entry->is_regular_file(unreadable))
      names.push_back(entry->path().lexically_relative(folder));
  }
  std::ranges::sort(names);
  return names;
}

fs::path MeasurementsIn(const fs::path& cache) {
  return cache.empty() ? cache : cache / "quantplan-measurements";
}

void TrimMeasurements(const fs::path& cache, const CacheLimits& limits) {
  struct Entry {
    double idle_hours;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  const fs::path folder = MeasurementsIn(cache);
  for (const std::string& name : FilesUnder(folder)) {
    struct stat status{};
    if (stat((folder / name).c_str(), &status) != 0) continue;
    entries.emplace_back(std::difftime(std::time(nullptr), status.st_mtime) / 3600, status.st_size,
                         folder / name);
  }
  std::ranges::sort(entries, {}, &Entry::idle_hours);
  uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > limits.bytes || entry.idle_hours > limits.hours) unlink(entry.path.c_str());
  }
}

uint64_t ResidentBytes(int pid) {
  uint64_t mapped = 0, resident = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> mapped >> resident;
  return resident * getpagesize();
}

}  // namespace quantplan
