#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace quantplan::cli {

// Follows the reports of long work, and estimates the time that its present stage has left.
class StageTimer {
 public:
  using Clock = std::chrono::steady_clock;

  void Update(std::string_view stage, int done, int total, Clock::time_point now = Clock::now());

  // Since the stage began.
  [[nodiscard]] double seconds() const;
  // As "3/30, 2 min 5 s left".
  [[nodiscard]] std::string Text() const;
  // For a log: the stage and that text, once in every half minute.
  std::optional<std::string> TakeLine();

 private:
  std::string stage_;
  int done_ = 0, total_ = 0;
  int done_before_ = 0;  // By an earlier run, which says nothing of the pace.
  Clock::time_point start_, now_;
  Clock::time_point last_line_ = Clock::now();
};

// Progress on standard error: a bar with the time left on a terminal, and elsewhere a line now and
// then. Either way, a line as a stage ends.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Erase(); }

  void operator()(std::string_view stage, int done, int total);
  // Prints a line above the bar.
  void Say(const std::string& line);
  void Erase();

 private:
  bool terminal_;
  bool shown_ = false;
  StageTimer timer_;
  StageTimer::Clock::time_point drawn_;
};

}  // namespace quantplan::cli
