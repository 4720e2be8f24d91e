#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "server/worker.h"

namespace quantplan {

// Each may hold a socket and a file, and a process usually gets 1,024 of those.
inline constexpr int kMostConnections = 400;
// Of them, those that wait for long work. The rest are kept for quick requests.
inline constexpr int kMostWaitingCallers = 350;

struct ServerSettings {
  std::string host = "127.0.0.1";
  int port = 8080;  // 0 takes a free one.
  std::string token;
  // Names that clients reach the server by, beside its own.
  std::vector<std::string> allowed_hosts;

  std::filesystem::path data;  // Empty for a temporary folder.
  double keep_hours = 7 * 24;  // After a job has ended.
  CacheLimits cache;
  uint64_t largest_upload = uint64_t{1} << 30;

  int workers = 2;  // Jobs that run at once.
  int queue = 64;   // Jobs that may wait.
  WorkLimits job{.seconds = 3600, .memory_bytes = uint64_t{8} << 30};
  double drain_seconds = 60;
  int client_seconds = 30;  // How far a client may lag; connection.h has the measure.
};

}  // namespace quantplan
