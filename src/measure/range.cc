#include "src/measure/range.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace quantplan {
namespace {

constexpr size_t kBinnedPerRun = 2048;  // Of a larger tensor, evenly spaced values stand for all.
// Enough to tell the tail's scale within a third, and few enough to all lie in the tail.
constexpr size_t kPeaksKept = 9;
// So many runs do not share one peak by chance. It is a hard limit, such as a clip or the floor
// under a logarithm.
constexpr size_t kTiesAtLimit = 3;
constexpr int kBinsReported = 40;  // Ten octaves.

}  // namespace

double Range::Centre(int bin) {
  return std::bit_cast<float>(static_cast<uint32_t>(2 * bin + 1) << (kBinShift - 1));
}

void Range::Add(std::span<const float> values) {
  float low = 0, high = 0;
#pragma omp simd reduction(min : low) reduction(max : high)
  for (size_t i = 0; i < values.size(); ++i) {
    const float value = values[i];
    const float finite = std::abs(value) <= std::numeric_limits<float>::max() ? value : 0;
    low = finite < low ? finite : low;
    high = finite > high ? finite : high;
  }
  if (std::max(-low, high) > peak()) peak_run_ = runs_;
  below_.Add(0 - low);
  above_.Add(high);
  all_whole_ =
      all_whole_ && std::ranges::all_of(values, [](float x) { return x == std::floor(x); });

  const size_t stride = (values.size() / kBinnedPerRun) | 1;  // Odd, so as not to follow a column.
  for (size_t i = runs_ % stride; i < values.size(); i += stride) {
    counts_[std::bit_cast<uint32_t>(std::abs(values[i])) >> kBinShift] +=
        static_cast<float>(stride);
  }
  ++runs_;
}

GridProfile Range::Describe() const {
  GridProfile profile{0 - below_.peak(), above_.peak()};
  const int top = static_cast<int>(std::bit_cast<uint32_t>(std::abs(peak())) >> kBinShift);
  for (int bin = top; bin > std::max(0, top - kBinsReported); --bin) {
    profile.histogram.push_back(counts_[bin] / static_cast<float>(runs_));
  }
  return profile;
}

double Range::RoundingError(double step) const {
  const double nonzero = std::reduce(counts_.begin() + 1, counts_.end(), 0.0);  // Zero is exact.
  return nonzero / runs_ * step * step / 12;
}

double Range::ClippingError(Interval kept) const {
  // The histogram is of magnitudes, so it is the longer side's limit that it is held against.
  const double limit = below_.peak() > above_.peak() ? -kept.first : kept.second;
  double error = 0;
  for (int bin = 1; Centre(bin) < peak(); ++bin) {
    if (counts_[bin] > 0 && Centre(bin) > limit)
      error += counts_[bin] * std::pow(Centre(bin) - limit, 2);
  }
  return error / runs_;
}

// A new run passes the largest of n with a chance of 1 / (n + 1), whatever their distribution.
double Range::TailError(Interval kept) const {
  const double of_new_peak = below_.ClippingError(-kept.first) + above_.ClippingError(kept.second);
  return of_new_peak / (runs_ + 1) / grids_sharing_tail_;
}

void Range::Tail::Add(float run_peak) {
  peaks.insert(std::ranges::lower_bound(peaks, run_peak, std::greater{}), run_peak);
  peaks.resize(std::min(peaks.size(), kPeaksKept));
}

double Range::Tail::MeanExcess() const {
  if (peaks.size() < 2) return peak() / 4;  // One run shows no spread, so this is a guess.
  if (peaks.size() >= kTiesAtLimit && peaks[kTiesAtLimit - 1] == peak()) return 0;
  const double sum = std::reduce(peaks.begin(), peaks.end() - 1, 0.0);
  return std::max(0.0, sum / static_cast<double>(peaks.size() - 1) - peaks.back());
}

// Above a high threshold, the excesses of peaks are about exponential. Their mean m is known only
// from k of them. Allowing for that gives a new excess e the heavier Lomax tail of shape k + 2:
//
//   E[max(e - d, 0)^2] = 2 m^2 (k + 1) / k * (1 + d / (m (k + 1)))^-k,   for d >= 0.
double Range::Tail::ClippingError(double limit) const {
  const double k = std::max(static_cast<double>(peaks.size()) - 1, 1.0);
  const double m = MeanExcess();
  const double d = limit - peak();
  const double at_peak = 2 * m * m * (k + 1) / k;
  if (d <= 0) return at_peak - 2 * d * m + d * d;
  return m > 0 ? at_peak * std::pow(1 + d / (m * (k + 1)), -k) : 0;
}

}  // namespace quantplan
