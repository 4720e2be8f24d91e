// A zip archive is found from its end, and its directory gives positions from the start of the
// whole file. So they must move when the model before it changes size.
#include <algorithm>
#include <cstring>

#include "src/base/errors.h"
#include "src/formats/tflite/file.h"

namespace quantplan::tflite {
namespace {

constexpr size_t kEndSize = 22;
constexpr size_t kEntrySize = 46;
constexpr size_t kLongestComment = 0xFFFF;

template <typename T>
size_t Field(std::string_view bytes, size_t at) {
  if (at + sizeof(T) > bytes.size()) throw InputError("the model's attached files are damaged");
  T value;
  std::memcpy(&value, &bytes[at], sizeof(T));
  return value;
}

void Shift(std::string& bytes, size_t at, size_t by) {
  const auto moved = static_cast<uint32_t>(Field<uint32_t>(bytes, at) + by);
  std::memcpy(&bytes[at], &moved, sizeof(moved));
}

}  // namespace

Archive Archive::Find(std::string_view file) {
  const size_t tail = file.size() - std::min(file.size(), kEndSize + kLongestComment);
  const size_t found = file.substr(tail).rfind("PK\5\6");
  if (found == std::string_view::npos) return {};
  const size_t end = tail + found;
  // Weights may hold these four bytes by chance, but not also the length of what follows.
  if (end + kEndSize > file.size() ||
      end + kEndSize + Field<uint16_t>(file, end + 20) != file.size())
    return {};

  const size_t directory = end - std::min(end, Field<uint32_t>(file, end + 12));
  // An archive that was simply joined on counts from its own start.
  const size_t origin = directory - Field<uint32_t>(file, end + 16);
  std::vector<size_t> offsets = {end + 16};
  size_t first = directory;
  for (size_t entry = directory; entry < end;) {
    if (!file.substr(entry).starts_with("PK\1\2") || entry + kEntrySize > end)
      throw InputError("the model's attached files are damaged");
    offsets.push_back(entry + 42);
    first = std::min(first, origin + Field<uint32_t>(file, entry + 42));
    entry += kEntrySize + Field<uint16_t>(file, entry + 28) + Field<uint16_t>(file, entry + 30) +
             Field<uint16_t>(file, entry + 32);
  }
  Archive archive{std::string(file.substr(first))};
  for (const size_t at : offsets) {
    Shift(archive.bytes, archive.offsets.emplace_back(at - first), origin - first);
  }
  return archive;
}

void Archive::AppendTo(std::string& file) const {
  const size_t start = file.size();
  file += bytes;
  for (const size_t at : offsets) Shift(file, start + at, start);
}

}  // namespace quantplan::tflite
