#pragma once

#include <chrono>
#include <string>

namespace quantplan::cli {

// Progress on standard error: on a terminal, a bar with the time left; and a line as a stage ends.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Erase(); }

  void operator()(std::string_view stage, int done, int total);
  // Prints a line above the bar.
  void Say(const std::string& line);

 private:
  using Clock = std::chrono::steady_clock;

  void Erase();

  bool terminal_;
  bool shown_ = false;
  std::string stage_;
  Clock::time_point start_, drawn_;
};

}  // namespace quantplan::cli
