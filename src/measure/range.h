#pragma once

#include <array>
#include <span>
#include <vector>

#include "src/profile/profile.h"

namespace quantplan {

// What values an activation takes, gathered a run at a time in constant memory.
class Range {
 public:
  // Passes over values that are not finite.
  void Add(std::span<const float> values);

  // The interval and the histogram. The interval always holds zero.
  [[nodiscard]] GridProfile Describe() const;
  [[nodiscard]] float peak() const { return std::max(-low_, high_); }
  [[nodiscard]] bool all_whole() const { return all_whole_; }

  // How far, on average, a run that sets a new peak exceeds the old one.
  [[nodiscard]] double MeanExcess() const;
  // Expected, per run: the elements that are not zero, and the squared error of clipping magnitudes
  // at `limit`. The latter includes the tail that the runs were too few to show.
  [[nodiscard]] double NonzeroCount() const;
  [[nodiscard]] double ClippingError(double limit) const;
  [[nodiscard]] double ClippingError(const Quantizer& grid) const;
  // Of rounding and clipping together.
  [[nodiscard]] double SquaredError(const Quantizer& grid) const;

 private:
  // A bin is a float's exponent and the first two bits of its mantissa.
  static constexpr int kBinShift = 21;
  static constexpr int kBins = 1024;
  static double Centre(int bin);

  int runs_ = 0;
  float low_ = 0;
  float high_ = 0;
  bool all_whole_ = true;
  std::array<float, kBins> counts_{};
  std::vector<float> peaks_;  // The largest of the runs' peaks, descending.
};

}  // namespace quantplan
