#pragma once

#include <string>

#include "src/data/input_file.h"

namespace quantplan {

enum class FileKind { kOther, kArray, kImage, kRaw, kAudio };

FileKind KindBySuffix(const std::filesystem::path& name);
// By the first bytes, since an upload may have no suffix. Only a raw file needs one, in its path or
// its label. Throws InputError if the file cannot be read.
FileKind KindOf(const InputFile& file);

// The whole of a file. Throws InputError, without reading, if it has more than `most` bytes.
std::string ReadAtMost(const InputFile& file, int64_t most);

}  // namespace quantplan
