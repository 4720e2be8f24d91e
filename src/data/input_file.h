#pragma once

#include <filesystem>
#include <string>

namespace quantplan {

// A file or folder given by the user, and what messages call it.
struct InputFile {
  std::filesystem::path path;
  std::string label = path.string();

  [[nodiscard]] bool given() const { return !path.empty(); }
};

}  // namespace quantplan
