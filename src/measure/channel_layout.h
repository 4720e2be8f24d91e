// Sums and extremes over each channel of a tensor.
#pragma once

#include <algorithm>
#include <utility>

#include "src/passes/structure.h"

namespace quantplan {

using PerChannel = std::vector<double>;

// A tensor as [outer][channels][plane]. Without an axis, it is all one channel.
struct ChannelLayout {
  int64_t channels = 1;
  int64_t plane = 0;
  int64_t size = 0;

  ChannelLayout(const Tensor& tensor, int axis) : plane(tensor.size()), size(tensor.size()) {
    if (axis == kNone) return;
    channels = tensor.shape()[axis];
    plane = ElementCount(std::span(tensor.shape()).subspan(axis + 1));
  }

  // Of value(i) over each channel's elements i.
  template <typename Value>
  [[nodiscard]] PerChannel Sums(Value value) const {
    PerChannel sums(channels);
    for (int64_t first = 0; first < size; first += channels * plane) {
      for (int64_t c = 0; c < channels && plane == 1; ++c) sums[c] += value(first + c);
      for (int64_t c = 0; c < channels && plane > 1; ++c) {
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < plane; ++i) sum += value(first + c * plane + i);
        sums[c] += sum;
      }
    }
    return sums;
  }

  // The least and the largest of each channel's values and zero.
  [[nodiscard]] std::pair<std::vector<float>, std::vector<float>> Extremes(
      const float* values) const {
    std::vector<float> lows(channels), highs(channels);
    for (int64_t first = 0; first < size; first += channels * plane) {
      for (int64_t c = 0; c < channels && plane == 1; ++c) {
        lows[c] = std::min(lows[c], values[first + c]);
        highs[c] = std::max(highs[c], values[first + c]);
      }
      for (int64_t c = 0; c < channels && plane > 1; ++c) {
        float low = lows[c], high = highs[c];
#pragma omp simd reduction(min : low) reduction(max : high)
        for (int64_t i = 0; i < plane; ++i) {
          const float value = values[first + c * plane + i];
          low = value < low ? value : low;
          high = value > high ? value : high;
        }
        lows[c] = low;
        highs[c] = high;
      }
    }
    return {lows, highs};
  }
};

}  // namespace quantplan
