#include "clients/cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <format>
#include <iostream>

namespace quantplan::cli {
namespace {

constexpr int kBarWidth = 24;
constexpr std::chrono::milliseconds kBetweenDrawings{100};
constexpr std::chrono::seconds kBetweenLines{30};
// A resumed stage starts part-way, or passes over what is in the cache within this time.
constexpr std::chrono::milliseconds kToFindEarlierWork{50};
constexpr const char* kEraseLine = "\r\033[K";

std::string Roughly(double seconds) {
  const auto whole = static_cast<int64_t>(std::ceil(seconds));
  if (whole < 60) return std::format("{} s", whole);
  if (whole < 3600) return std::format("{} min {} s", whole / 60, whole % 60);
  return std::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

// A line that wraps could not be drawn over.
size_t UsableColumns() {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? size.ws_col - 1 : 79;
}

}  // namespace

void StageTimer::Update(std::string_view stage, int done, int total, Clock::time_point now) {
  if (done == 0 || stage != stage_) start_ = now;
  if (now - start_ < kToFindEarlierWork) done_before_ = done;
  stage_ = stage;
  done_ = done;
  total_ = total;
  now_ = now;
}

double StageTimer::seconds() const { return std::chrono::duration<double>(now_ - start_).count(); }

std::string StageTimer::Text() const {
  std::string count = std::format("{}/{}", done_, total_);
  if (done_ <= done_before_) return count;
  const double seconds_left = seconds() * (total_ - done_) / (done_ - done_before_);
  return std::format("{}, {} left", count, Roughly(seconds_left));
}

std::optional<std::string> StageTimer::TakeLine() {
  if (done_ >= total_ || now_ - last_line_ < kBetweenLines) return std::nullopt;
  last_line_ = now_;
  return std::format("{}: {}", stage_, Text());
}

ProgressBar::ProgressBar() : terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::operator()(std::string_view stage, int done, int total) {
  const auto now = StageTimer::Clock::now();
  timer_.Update(stage, done, total, now);
  if (done >= total) return Say(std::format("{}: {:.2f} s", stage, timer_.seconds()));
  if (!terminal_) {
    if (const std::optional<std::string> line = timer_.TakeLine()) Say(*line);
    return;
  }
  if (shown_ && done > 1 && now - drawn_ < kBetweenDrawings) return;
  const std::string line =
      std::format("{} [{:<{}}] {}", stage, std::string(int64_t{kBarWidth} * done / total, '#'),
                  kBarWidth, timer_.Text());
  std::cerr << kEraseLine + line.substr(0, UsableColumns());
  shown_ = true;
  drawn_ = now;
}

void ProgressBar::Say(const std::string& line) {
  Erase();
  std::cerr << line + "\n";
}

void ProgressBar::Erase() {
  if (shown_) std::cerr << kEraseLine;
  shown_ = false;
}

}  // namespace quantplan::cli
