#include "src/measure/range.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace quantplan {
namespace {

constexpr size_t kBinnedPerRun = 2048;
constexpr size_t kPeaksKept = 9;
constexpr int kBinsReported = 40;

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
  low_ = std::min(low_, low);
  high_ = std::max(high_, high);
  all_whole_ =
      all_whole_ && std::ranges::all_of(values, [](float x) { return x == std::floor(x); });

  const float run_peak = std::max(-low, high);
  peaks_.insert(std::ranges::lower_bound(peaks_, run_peak, std::greater{}), run_peak);
  peaks_.resize(std::min(peaks_.size(), kPeaksKept));

  const size_t stride = (values.size() / kBinnedPerRun) | 1;  // Odd, so as not to follow a column.
  for (size_t i = runs_ % stride; i < values.size(); i += stride) {
    counts_[std::bit_cast<uint32_t>(std::abs(values[i])) >> kBinShift] +=
        static_cast<float>(stride);
  }
  ++runs_;
}

GridProfile Range::Describe() const {
  GridProfile profile{low_, high_};
  const int top = static_cast<int>(std::bit_cast<uint32_t>(std::abs(peak())) >> kBinShift);
  for (int bin = top; bin > std::max(0, top - kBinsReported); --bin) {
    profile.histogram.push_back(counts_[bin] / static_cast<float>(runs_));
  }
  return profile;
}

double Range::MeanExcess() const {
  if (peaks_.size() < 2) return peak() / 4;
  // Above a high threshold, the excesses of peaks are about exponential.
  const double sum = std::reduce(peaks_.begin(), peaks_.end() - 1, 0.0);
  return std::max(0.0, sum / static_cast<double>(peaks_.size() - 1) - peaks_.back());
}

double Range::NonzeroCount() const {
  return std::reduce(counts_.begin() + 1, counts_.end(), 0.0) / runs_;
}

double Range::ClippingError(double limit) const {
  double error = 0;
  for (int bin = 1; Centre(bin) < peak(); ++bin) {
    if (counts_[bin] > 0 && Centre(bin) > limit)
      error += counts_[bin] * std::pow(Centre(bin) - limit, 2);
  }
  // One run in runs + 1 sets a new peak, and the excess e has E[(e - d)+^2] = 2 m^2 exp(-d / m).
  const double mean = MeanExcess();
  const double beyond = limit - peak();
  const double tail = beyond <= 0 ? std::pow(mean - beyond, 2) + mean * mean
                      : mean > 0  ? 2 * mean * mean * std::exp(-beyond / mean)
                                  : 0;
  return error / runs_ + tail / (runs_ + 1);
}

double Range::ClippingError(const Quantizer& grid) const {
  const double below = -grid.Dequantize(grid.format.low());
  const double above = grid.Dequantize(grid.format.high());
  // The histogram is of magnitudes, so it is the longer side's limit that it is held against.
  return ClippingError((-low_ > high_ ? below : above) + grid.scale / 2);
}

double Range::SquaredError(const Quantizer& grid) const {
  return NonzeroCount() * std::pow(grid.scale, 2) / 12 + ClippingError(grid);
}

}  // namespace quantplan
