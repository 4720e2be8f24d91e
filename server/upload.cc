#include "server/upload.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan {
namespace fs = std::filesystem;
namespace {

constexpr size_t kMostParts = 100000;
constexpr size_t kLongestField = 1 << 16;
constexpr size_t kMostFieldBytes = 1 << 20;
constexpr size_t kLongestPartName = 255;

bool StaysInside(const std::string& part) {
  return part.size() <= kLongestPartName && part.find('\0') == std::string::npos &&
         std::ranges::none_of(fs::path(part), [](const fs::path& name) {
           return name.empty() || name == "." || name == "..";
         });
}

}  // namespace

Upload::Upload(const TaskKind& kind, const fs::path& scratch, Fields query)
    : kind_(kind), scratch_(scratch), fields_(std::move(query)) {
  fs::create_directories(folder() / "in");
}

void Upload::Begin(const std::string& part) try {
  file_ = Descriptor();
  if (fault_) return;
  if (++parts_ > kMostParts)
    throw Refusal(413, std::format("the request has more than {} parts", kMostParts));
  if (std::ranges::count(kind_.file_parts, part.substr(0, part.find('/'))) > 0) {
    OpenFile(part);
  } else {
    fields_.emplace_back(part, "");
    field_bytes_ += part.size();
    Append("");
  }
} catch (const std::exception&) {
  fault_ = std::current_exception();
}

void Upload::OpenFile(const std::string& part) try {
  const bool in_folder = part.find('/') != std::string::npos;
  if (in_folder && !part.starts_with("calib/") && !part.starts_with("eval/"))
    throw InputError("the part '{}' is in a folder, as only those of calib and eval may be", part);
  if (!StaysInside(part)) {
    throw InputError("the part '{}' must be a path of at most {} bytes, without '.' or '..'", part,
                     kLongestPartName);
  }
  const fs::path path = folder() / "in" / part;
  fs::create_directories(path.parent_path());
  file_ = Descriptor::Open(path, O_WRONLY | O_CREAT | O_EXCL);
} catch (const std::system_error& error) {
  if (error.code() != std::errc::file_exists && error.code() != std::errc::not_a_directory) throw;
  throw InputError("the part '{}' is sent twice", part);
}

void Upload::Append(std::string_view bytes) try {
  if (fault_) return;
  if (file_.get() >= 0) return Write(bytes);
  auto& [name, value] = fields_.back();
  if (value.size() + bytes.size() > kLongestField) {
    throw InputError("the part '{}' is too long for an option, and is none of the files: {}", name,
                     Join(kind_.file_parts));
  }
  field_bytes_ += bytes.size();
  if (field_bytes_ > kMostFieldBytes) throw Refusal(413, "the options come to more than 1 MiB");
  value += bytes;
} catch (const std::exception&) {
  fault_ = std::current_exception();
}

void Upload::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_.get(), bytes.data(), bytes.size());
    if (written < 0)
      throw std::system_error(errno, std::generic_category(), "cannot store the upload");
    bytes.remove_prefix(written);
  }
}

Task Upload::Finish() {
  if (fault_) std::rethrow_exception(fault_);
  return {kind_.name, fields_, PartsIn(folder() / "in")};
}

}  // namespace quantplan
