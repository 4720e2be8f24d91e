#pragma once

#include <string>

#include "server/worker.h"

namespace quantplan::cli {

// A quantplan server, from the client's side.
struct Remote {
  std::string url;
  std::string token;

  // Throws InputError unless the server answers and accepts the token.
  void Check() const;
  // As Worker::Run. It waits out a full queue and a restart, and leaves no job behind.
  [[nodiscard]] Reply Run(const Task& task, const ShouldStop& should_stop,
                          const Progress& progress = {}) const;
};

}  // namespace quantplan::cli
