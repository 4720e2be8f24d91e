#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <map>
#include <string>

namespace quantplan {

// Throws InputError with the system's reason.
std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, std::string_view bytes);

// Files that are too large to hold in memory, by name. Each writes itself to a stream.
using StreamedFiles = std::map<std::string, std::function<void(std::ostream&)>>;

// Writes all the files into the folder or, on failure, none. Other files there are left alone.
void WriteTogether(const std::filesystem::path& folder,
                   const std::map<std::string, std::string>& files);
void WriteTogether(const std::filesystem::path& folder,
                   const std::map<std::string, std::string>& files, const StreamedFiles& streamed);

// A new private folder, removed with its contents when this goes out of scope.
class ScratchFolder {
 public:
  explicit ScratchFolder(
      const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

  // What the names of this process's scratch folders hold, and those of no other.
  static const std::string& Owner();
  // Removes those in `parent` whose owner has died.
  static void RemoveAbandoned(const std::string& owner, const std::filesystem::path& parent);

 private:
  std::filesystem::path path_;
};

// Identify contents, as "sha256:" and 64 hexadecimal digits.
std::string HashBytes(std::string_view bytes);
std::string HashFile(const std::filesystem::path& path);

}  // namespace quantplan
