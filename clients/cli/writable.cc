// Permissions do not tell whether a write will succeed: the disk may be mounted read-only, and each
// file system has its own rules for names. So the missing folders are really made, in a scratch
// folder within the nearest one that exists.
#include "clients/cli/writable.h"

#include <climits>

#include "clients/cli/interrupts.h"
#include "src/base/errors.h"
#include "src/base/files.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;

// This leaves room for a scratch folder, and the names of the files in it.
constexpr size_t kLongestFolderPath = PATH_MAX - 512;

void TryToMake(const fs::path& folder) {
  const fs::path path = fs::weakly_canonical(fs::absolute(folder));
  if (path.native().size() > kLongestFolderPath)
    throw std::system_error(std::make_error_code(std::errc::filename_too_long));
  fs::path existing = path;
  while (!fs::exists(fs::symlink_status(existing))) existing = existing.parent_path();
  if (!fs::exists(existing)) throw InputError("{} is a link to nothing", existing.string());
  if (!fs::is_directory(existing))
    throw InputError("{} is a file, not a folder", existing.string());

  const DeferInterrupts until_removed;
  const ScratchFolder trial(existing);
  fs::create_directories(trial / path.lexically_relative(existing));
}

}  // namespace

void RequireWritableFolder(std::string_view flag, const fs::path& folder) {
  std::string reason;
  try {
    return TryToMake(folder);
  } catch (const std::system_error& error) {
    reason = error.code().message();
  } catch (const InputError& error) {
    reason = error.what();
  }
  // The path is right, and there may be room by the time that it is needed.
  for (const int full : {ENOSPC, EDQUOT}) {
    if (reason.ends_with(std::generic_category().message(full))) return;
  }
  throw InputError("{} {}: {}", flag, folder.string(), reason);
}

}  // namespace quantplan::cli
