#include "server/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>

#include "src/base/errors.h"

namespace quantplan {
namespace fs = std::filesystem;
namespace {

struct CachedItem {
  fs::path path;
  bool is_folder = false;
  double idle_hours = INFINITY;
  uint64_t bytes = 0;

  // Another process may delete the file at any time.
  void Count(const fs::path& file) {
    std::error_code gone;
    const uint64_t size = fs::file_size(file, gone);
    if (!gone) bytes += size;
    const fs::file_time_type used = fs::last_write_time(file, gone);
    if (gone) return;
    const std::chrono::duration<double, std::ratio<3600>> idle =
        fs::file_time_type::clock::now() - used;
    idle_hours = std::min(idle_hours, idle.count());
  }
};

std::vector<CachedItem> ListNewestFirst(const fs::path& folder) {
  std::vector<CachedItem> items;
  std::error_code gone, unreadable;
  for (fs::directory_iterator entry(folder, gone); entry != end(entry); entry.increment(gone)) {
    CachedItem& item = items.emplace_back(entry->path(), entry->is_directory(unreadable));
    item.Count(item.path);
    for (const std::string& name : FilesUnder(item.path)) item.Count(item.path / name);
  }
  std::ranges::sort(items, {}, &CachedItem::idle_hours);
  return items;
}

// It is renamed first, so that no process finds a part of it under its name.
void RemoveUnlessLocked(const fs::path& folder) {
  const Descriptor lock(open((folder / "lock").c_str(), O_RDWR | O_CLOEXEC));
  if (lock.get() >= 0 && flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return;
  const fs::path removed = folder.string() + ".removed";
  std::error_code ignored;
  fs::rename(folder, removed, ignored);
  fs::remove_all(removed, ignored);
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

void Sync(const fs::path& path) {
  if (fsync(Descriptor::Open(path, O_RDONLY).get()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot flush a file");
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
  const std::vector<CachedItem> items = ListNewestFirst(MeasurementsIn(cache));
  uint64_t total = 0;
  for (const CachedItem& item : items) {
    total += item.bytes;
    const bool is_spared = &item == items.data() && (item.is_folder || !limits.is_strict);
    const bool fits = total <= limits.bytes || is_spared;
    if (fits && item.idle_hours <= limits.hours) continue;
    if (item.is_folder) {
      RemoveUnlessLocked(item.path);
    } else {
      unlink(item.path.c_str());
    }
  }
}

uint64_t ResidentBytes(int pid) {
  uint64_t mapped = 0, resident = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> mapped >> resident;
  return resident * getpagesize();
}

}  // namespace quantplan
