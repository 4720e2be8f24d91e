#pragma once

#include <string>

namespace quantplan::cli {

struct BatchArguments {
  std::string jobs;
  std::string folder;
  std::string cache;
  std::string server;  // Empty to run on this machine.
  std::string token;
  int parallel = 1;
  bool force = false;
  bool list = false;
  bool json = false;
  bool csv = false;
};

// Returns the lowest non-zero exit code among the jobs. Throws InputError if none can start.
int RunBatch(const BatchArguments& arguments);

}  // namespace quantplan::cli
