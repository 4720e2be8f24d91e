// JOBS.json: {"defaults": {...}, "jobs": [{"name": "a", "model": "m.onnx", ...}]}
#pragma once

#include "server/task.h"

namespace quantplan::cli {

struct BatchJob {
  std::string name;  // Unique, and safe as a folder's.
  Task task;
};

// A list of values stands for a job with each, so several lists give every combination. Throws
// InputError on a fault in the file's form. A bad option or path is left for its job to fail on.
std::vector<BatchJob> ReadBatch(const std::filesystem::path& file);

// As a batch file without defaults, combinations or relative paths.
std::string WriteBatch(const std::vector<BatchJob>& jobs);

}  // namespace quantplan::cli
