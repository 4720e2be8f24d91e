// Where a command writes. It never replaces an input, or a file that quantplan did not write.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "src/base/files.h"
#include "src/request.h"

namespace quantplan::cli {

// A hidden file with a line "output NAME HASH" for each file that quantplan wrote in the folder.
inline constexpr const char* kReceipt = ".receipt";

class OutputFolder {
 public:
  // An empty `folder` stands for no output. Throws InputError if it cannot be written to.
  OutputFolder(const std::filesystem::path& folder, std::vector<std::filesystem::path> inputs);

  // Throws InputError, naming the first of these files that may not be replaced. Commands call
  // this before their work, so that none is wasted.
  void Check(const Names& names) const;

  // Checks the files, and writes all of them or none.
  void Save(std::map<std::string, std::string> files, const StreamedFiles& streamed = {}) const;

  // Whether the file exists, and quantplan wrote it.
  [[nodiscard]] bool Owns(const std::string& name) const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::string label_;  // As it was typed.
  std::vector<std::filesystem::path> inputs_;
};

Names FileNames(const std::map<std::string, std::string>& files, const StreamedFiles& streamed);

// The receipt's lines for those of these files that exist.
std::string OutputLines(const std::filesystem::path& folder, const Names& names);

// The files that an ONNX model keeps tensors in, relative to its folder.
Names ExternalData(const std::filesystem::path& model);

// Every file that the request names, and the model's external data.
std::vector<std::filesystem::path> InputsOf(const Request& request);

// The files that `plan -o` will write for the request.
Names PlanFileNames(const Request& request);

// Whether the target is an NPU, and Vela is installed.
bool UsesVela(const Request& request);

}  // namespace quantplan::cli
