#include "src/store/tensor_store.h"

#include <zlib.h>

#include <cstring>
#include <fstream>

#include "src/base/errors.h"

namespace quantplan {
namespace {

// An entry ends with the CRC-32 of all that comes before.
using EntryChecksum = uint32_t;
constexpr const char* kStoreLock = "lock";

EntryChecksum Extended(EntryChecksum checksum, const void* bytes, size_t size) {
  // zlib would take the null pointer of an empty piece for a new start.
  if (size == 0) return checksum;
  return crc32_z(checksum, static_cast<const Bytef*>(bytes), size);
}

}  // namespace

TensorStore::TensorStore(const std::filesystem::path& cache, std::string_view key,
                         const Workers& workers) {
  const std::string hash = HashBytes(key);
  const std::string name = hash.substr(hash.find(':') + 1) + ".tensors";
  folder_ = cache.empty() ? scratch_.emplace() / name : cache / name;
  lock_.emplace(folder_ / kStoreLock, workers);
}

bool TensorStore::Has(const std::string& name) const { return exists(folder_ / name); }

void TensorStore::Remove(const std::string& name) const { remove(folder_ / name); }

void TensorStore::Write(const std::string& name,
                        std::span<const std::span<const std::byte>> pieces) const {
  const std::filesystem::path partial = folder_ / (name + ".partial");
  std::ofstream file(partial, std::ios::binary);
  EntryChecksum checksum = 0;
  for (const std::span<const std::byte> piece : pieces) {
    checksum = Extended(checksum, piece.data(), piece.size());
    file.write(reinterpret_cast<const char*>(piece.data()), std::ssize(piece));
  }
  file.write(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  file.close();
  if (!file) {
    const std::string reason = std::strerror(errno);
    remove(partial);
    throw InputError("cannot write in {}: {}. --cache chooses another place", folder_.string(),
                     reason);
  }
  rename(partial, folder_ / name);
}

MappedBytes TensorStore::Map(const std::string& name) const {
  const MappedBytes entry = Has(name) ? MappedBytes(folder_ / name) : MappedBytes();
  const int64_t size = entry.size() - static_cast<int64_t>(sizeof(EntryChecksum));
  if (size >= 0) {
    MappedBytes body = entry.Part(0, size);
    EntryChecksum actual = 0, stored = 0;
    body.ReadInPieces(
        [&](std::string_view piece) { actual = Extended(actual, piece.data(), piece.size()); });
    entry.Part(size, sizeof stored).Read([&](std::string_view end) {
      std::memcpy(&stored, end.data(), sizeof stored);
    });
    if (actual == stored) return body;
  }
  for (const auto& file : std::filesystem::directory_iterator(folder_)) {
    if (file.path().filename() != kStoreLock) remove(file);
  }
  throw InputError("the cache's {} was damaged, and has been emptied: run this again",
                   folder_.string());
}

Matrix TensorStore::ReadMatrix(const std::string& name, int64_t columns) const {
  Matrix matrix;
  matrix.values = ReadValues<std::vector<float>>(name);
  matrix.rows = std::ssize(matrix.values) / columns;
  matrix.columns = columns;
  return matrix;
}

}  // namespace quantplan
