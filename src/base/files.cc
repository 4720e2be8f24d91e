#include "src/base/files.h"

#include <boost/hash2/sha2.hpp>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <random>
#include <vector>

#include "src/base/errors.h"

namespace quantplan {
namespace fs = std::filesystem;
namespace {

void ForEachBlock(const fs::path& path, const std::function<void(std::string_view)>& use) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(1 << 16);
  while (file.read(block.data(), std::ssize(block)) || file.gcount() > 0) {
    use(std::string_view(block.data(), file.gcount()));
  }
  if (!file.eof()) throw InputError("cannot read {}: {}", path.string(), std::strerror(errno));
}

// The stream throws at its first failure, so that a full disk ends a long writer at once.
void WriteStream(const fs::path& path, const fs::path& label,
                 const std::function<void(std::ostream&)>& write) try {
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  write(file);
  file.close();
} catch (const std::ios::failure&) {
  throw InputError("cannot write {}: {}", label.string(), std::strerror(errno));
}

std::string ScratchPrefix(const std::string& owner) { return ".quantplan-" + owner + "-"; }

}  // namespace

std::string ReadFile(const fs::path& path) {
  std::string bytes;
  ForEachBlock(path, [&](std::string_view block) { bytes += block; });
  return bytes;
}

std::string HashBytes(std::string_view bytes) {
  boost::hash2::sha2_256 hash;
  hash.update(bytes.data(), bytes.size());
  return "sha256:" + to_string(hash.result());
}

std::string HashFile(const fs::path& path) {
  boost::hash2::sha2_256 hash;
  ForEachBlock(path, [&](std::string_view block) { hash.update(block.data(), block.size()); });
  return "sha256:" + to_string(hash.result());
}

void WriteFile(const fs::path& path, std::string_view bytes) {
  WriteStream(path, path, [&](std::ostream& file) { file << bytes; });
}

void WriteTogether(const fs::path& folder, const std::map<std::string, std::string>& files) {
  WriteTogether(folder, files, {});
}

void WriteTogether(const fs::path& folder, const std::map<std::string, std::string>& files,
                   const StreamedFiles& streamed) {
  StreamedFiles all = streamed;
  for (const auto& [name, bytes] : files) all[name] = [&](std::ostream& file) { file << bytes; };
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot create {}: {}", folder.string(), error.message());
  const ScratchFolder staging(folder);
  for (const auto& [name, write] : all) {
    if (fs::is_directory(folder / name)) {
      throw InputError("cannot write {}: a folder has that name", (folder / name).string());
    }
    for (const fs::path& path : {staging / name, folder / name})
      fs::create_directories(path.parent_path(), error);
    if (error) throw InputError("cannot write {}: {}", (folder / name).string(), error.message());
    WriteStream(staging / name, folder / name, write);
  }
  for (const auto& [name, write] : all) fs::rename(staging / name, folder / name);
}

ScratchFolder::ScratchFolder(const fs::path& parent) {
  std::string name = parent / (ScratchPrefix(Owner()) + "XXXXXX");
  if (mkdtemp(name.data()) == nullptr) {
    throw InputError("cannot write in {}: {}", parent.string(), std::strerror(errno));
  }
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

// Not the process's id, which repeats among containers that share a folder.
const std::string& ScratchFolder::Owner() {
  static const std::string kOwner = std::format("{:08x}", std::random_device()());
  return kOwner;
}

void ScratchFolder::RemoveAbandoned(const std::string& owner, const fs::path& parent) {
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(parent, ignored)) {
    if (path.filename().string().starts_with(ScratchPrefix(owner))) fs::remove_all(path, ignored);
  }
}

}  // namespace quantplan
