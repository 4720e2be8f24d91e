#include "src/store/mapped_bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "src/base/errors.h"

namespace quantplan {

MappedBytes::MappedBytes(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) throw InputError("cannot read {}: {}", path.string(), std::strerror(errno));
  const size_t size = lseek(file, 0, SEEK_END);
  void* start = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  const int error = errno;
  close(file);
  if (start == MAP_FAILED)
    throw InputError("cannot read {}: {}", path.string(), std::strerror(error));
  mapping_.reset(start, [size](void* address) { munmap(address, size); });
  bytes_ = {static_cast<const char*>(start), size};
}

MappedBytes MappedBytes::Part(int64_t offset, int64_t size) const {
  MappedBytes part = *this;
  part.bytes_ = bytes_.substr(offset, size);
  return part;
}

void MappedBytes::Read(const std::function<void(std::string_view)>& use) const {
  use(bytes_);
  // The system maps the neighbours of a page that is touched, up to a huge page's worth.
  constexpr int64_t kHugePage = 2 << 20;
  char* start = static_cast<char*>(mapping_.get());
  const int64_t begin = bytes_.data() - start;
  const int64_t first_page = begin / kHugePage * kHugePage;
  madvise(start + first_page, begin + size() - first_page, MADV_DONTNEED);
}

void MappedBytes::ReadInPieces(const std::function<void(std::string_view)>& use) const {
  constexpr int64_t kPiece = 16 << 20;
  for (int64_t offset = 0; offset < size(); offset += kPiece) Part(offset, kPiece).Read(use);
}

}  // namespace quantplan
