// What the readers refuse. docs/data.md states the same figures.
#pragma once

#include <cstdint>
#include <string>

#include "src/base/errors.h"

namespace quantplan {

inline constexpr int64_t kLongestArrayHeader = 1 << 16;
inline constexpr int64_t kMostAxes = 16;
inline constexpr int64_t kMostSamples = 10'000'000;
inline constexpr int64_t kMostValuesInSample = 1 << 28;

inline constexpr int64_t kMostArchiveMembers = 1 << 16;
inline constexpr int64_t kLargestUnpacked = int64_t{16} << 30;
// A small archive may be all zeros, so the ratio is limited only above a size.
inline constexpr int64_t kMostCompression = 200;
inline constexpr int64_t kUnpackedAtAnyRatio = 256 << 20;

inline constexpr int64_t kMostFiles = 200'000;
inline constexpr int kDeepestFolder = 8;

inline constexpr int64_t kLargestImageFile = 256 << 20;
inline constexpr int64_t kMostPixels = 64'000'000;
inline constexpr int64_t kLongestResizedSide = 8000;

inline constexpr int64_t kLargestLabelText = 16 << 20;
inline constexpr int64_t kMostLabelCells = 2'000'000;

inline void CheckSampleSize(int64_t values, const std::string& label) {
  if (values > kMostValuesInSample) {
    throw InputError("{} has more than {} values in a sample", label, kMostValuesInSample);
  }
}

}  // namespace quantplan
