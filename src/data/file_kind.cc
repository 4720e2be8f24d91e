#include "src/data/file_kind.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/data/words.h"

namespace quantplan {
namespace {

int64_t SizeOf(const InputFile& file) {
  std::error_code error;
  if (std::filesystem::is_other(file.path, error)) {
    throw InputError("{} is a pipe or a device: save it to a file first", file.label);
  }
  const auto size = std::filesystem::file_size(file.path, error);
  if (error) throw InputError("cannot read {}: {}", file.label, error.message());
  return static_cast<int64_t>(size);
}

}  // namespace

FileKind KindBySuffix(const std::filesystem::path& name) {
  const std::string suffix = LowerCase(name.extension().string());
  if (suffix == ".npy" || suffix == ".npz") return FileKind::kArray;
  if (suffix == ".png" || suffix == ".jpg" || suffix == ".jpeg") return FileKind::kImage;
  if (suffix == ".wav") return FileKind::kAudio;
  return suffix == ".bin" || suffix == ".raw" ? FileKind::kRaw : FileKind::kOther;
}

FileKind KindOf(const InputFile& file) {
  std::string start(std::min<int64_t>(SizeOf(file), 12), '\0');
  if (!std::ifstream(file.path, std::ios::binary).read(start.data(), std::ssize(start))) {
    throw InputError("cannot read {}: {}", file.label, std::strerror(errno));
  }
  if (start.starts_with("\x93NUMPY") || start.starts_with("PK\3\4") ||
      start.starts_with("PK\5\6")) {
    return FileKind::kArray;
  }
  // Before the images: raw values may well begin with JPEG's three bytes.
  if (KindBySuffix(file.path) == FileKind::kRaw || KindBySuffix(file.label) == FileKind::kRaw) {
    return FileKind::kRaw;
  }
  if (start.starts_with("RIFF") && start.ends_with("WAVE")) return FileKind::kAudio;
  const bool image = start.starts_with("\x89PNG") || start.starts_with("\xFF\xD8\xFF");
  return image ? FileKind::kImage : FileKind::kOther;
}

std::string ReadAtMost(const InputFile& file, int64_t most) {
  if (SizeOf(file) > most) {
    throw InputError("{} is larger than the limit of {} MiB", file.label, most >> 20);
  }
  return ReadFile(file.path);
}

}  // namespace quantplan
