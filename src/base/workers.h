#pragma once

#include <functional>
#include <string_view>

namespace quantplan {

// How long work is carried out: on how many threads, and who is told of its progress.
struct Workers {
  int threads = 1;
  // Called by one thread at a time. It may throw, which abandons the work.
  std::function<void(std::string_view stage, int done, int total)> progress;

  void Report(std::string_view stage, int done, int total) const {
    if (progress) progress(stage, done, total);
  }

  // Calls body(0), ..., body(count - 1) in any order, and rethrows the first exception.
  void For(int count, const std::function<void(int)>& body) const;
  // The same, reported as a stage.
  void For(std::string_view stage, int count, const std::function<void(int)>& body) const;
};

}  // namespace quantplan
