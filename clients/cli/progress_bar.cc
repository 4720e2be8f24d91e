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

ProgressBar::ProgressBar() : terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::operator()(std::string_view stage, int done, int total) {
  const auto now = Clock::now();
  if (done == 0 || stage != stage_) start_ = now;
  stage_ = stage;
  const double seconds = std::chrono::duration<double>(now - start_).count();
  if (done >= total) return Say(std::format("{}: {:.2f} s", stage, seconds));
  if (!terminal_ || (shown_ && done > 1 && now - drawn_ < kBetweenDrawings)) return;
  const std::string left =
      done == 0 ? "" : std::format(", {} left", Roughly(seconds * (total - done) / done));
  const std::string line =
      std::format("{} [{:<{}}] {}/{}{}", stage, std::string(int64_t{kBarWidth} * done / total, '#'),
                  kBarWidth, done, total, left);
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
