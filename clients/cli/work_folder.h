#pragma once

#include "src/request.h"

namespace quantplan::cli {

// A GGUF model takes long to measure. So without --cache, its work is kept in a hidden folder in
// the output folder until the command succeeds, and the same command goes on from there after a
// kill.
class WorkFolder {
 public:
  // Makes that the request's cache, if it applies.
  WorkFolder(const std::filesystem::path& output, Request& request);
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  // Removes it if the command is done, or nothing was measured. Otherwise it says where it is.
  ~WorkFolder();

  void MarkDone() { is_done_ = true; }

 private:
  std::filesystem::path path_;  // Empty if it does not apply.
  bool output_is_new_ = false;
  bool is_done_ = false;
};

}  // namespace quantplan::cli
