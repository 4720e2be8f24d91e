#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "solver/solve.h"

namespace gp::internal {

// Checked options, with the clock that their time limit runs on.
class Limits {
 public:
  // Throws std::invalid_argument, naming the option at fault.
  explicit Limits(Options options);

  [[nodiscard]] const Options& options() const { return options_; }

  [[nodiscard]] double Seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin_).count();
  }

  // The options, with the time that is left: for a solve within this one that changes some.
  [[nodiscard]] Options RemainingOptions() const {
    Options remaining = options_;
    remaining.max_seconds = std::max(options_.max_seconds - Seconds(), 0.0);
    return remaining;
  }

  [[nodiscard]] std::optional<Status> Interruption() const {
    if (options_.stop.stop_requested()) return Status::kCancelled;
    if (Seconds() >= options_.max_seconds) return Status::kTimeLimit;
    return std::nullopt;
  }

 private:
  Options options_;
  std::chrono::steady_clock::time_point begin_ = std::chrono::steady_clock::now();
};

inline bool IsInterruption(Status status) {
  return status == Status::kCancelled || status == Status::kTimeLimit;
}

}  // namespace gp::internal
