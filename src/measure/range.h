#pragma once

#include <array>
#include <span>
#include <vector>

#include "src/profile/profile.h"

namespace quantplan {

// What values an activation takes, gathered a run at a time in constant memory.
class Range {
 public:
  using Interval = std::pair<float, float>;

  // Passes over values that are not finite.
  void Add(std::span<const float> values);

  // Says that the same new peaks pass through so many grids, which split the cost of clipping them.
  void ShareTailAmong(int grids) { grids_sharing_tail_ = grids; }

  // The interval and the histogram. The interval always holds zero.
  [[nodiscard]] GridProfile Describe() const;
  [[nodiscard]] float peak() const { return std::max(below_.peak(), above_.peak()); }
  [[nodiscard]] int peak_run() const { return peak_run_; }
  [[nodiscard]] bool all_whole() const { return all_whole_; }

  // How far, on average, a run that sets a new peak exceeds the old one.
  [[nodiscard]] double MeanExcess() const {
    return std::max(below_.MeanExcess(), above_.MeanExcess());
  }

  // These are squared errors for one run. The first two are of the values that were seen, and the
  // last is of the new peaks that other runs will set.
  [[nodiscard]] double RoundingError(double step) const;
  [[nodiscard]] double ClippingError(Interval kept) const;
  [[nodiscard]] double TailError(Interval kept) const;

 private:
  // The runs' largest magnitudes on one side of zero.
  struct Tail {
    std::vector<float> peaks = {};  // Only the highest few, descending.

    void Add(float run_peak);
    [[nodiscard]] float peak() const { return peaks.empty() ? 0 : peaks[0]; }
    [[nodiscard]] double MeanExcess() const;
    // The mean squared error of clipping a new peak at `limit`.
    [[nodiscard]] double ClippingError(double limit) const;
  };
  // A bin is a float's exponent and the first two bits of its mantissa.
  static constexpr int kBinShift = 21;
  static constexpr int kBins = 1024;
  static double Centre(int bin);

  int runs_ = 0;
  int peak_run_ = 0;
  int grids_sharing_tail_ = 1;
  Tail below_, above_;
  bool all_whole_ = true;
  std::array<float, kBins> counts_{};
};

}  // namespace quantplan
