// Packs weights into panels of 16 channels, and multiplies a few pixels by a panel at a time.
#include "src/formats/tflite/exact/filters.h"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "src/model/tensor.h"

namespace quantplan::tflite::exact {
namespace {

constexpr int64_t kPanel = 16;  // Channels: two registers of 32-bit sums.

// The sums of 6 pixels take 12 of the 16 registers, and the operands take the rest.
constexpr int kTilePixels = 6;

// A 16-bit input times a weight is under 2^23, so 128 pairs of products fit in 32 bits.
constexpr int64_t kSafePairs = 128;

using Lanes = uint32_t __attribute__((vector_size(32)));

__m256i Load(const int16_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

Lanes MultiplyPairs(__m256i a, __m256i b) { return Lanes(_mm256_madd_epi16(a, b)); }

// Multiplies a panel by `kPixels` pixels, and stores the sums of its first `width` channels.
// read(pixel, pair, half) gives the pair of inputs for each of 8 channels.
template <int kPixels, typename Sum, typename Read>
void MultiplyTile(const int16_t* panel, int64_t pairs, Read read, Sum* sums, int64_t stride,
                  int64_t width) {
  const int64_t chunk = sizeof(Sum) == sizeof(int32_t) ? pairs : kSafePairs;
  for (int64_t first = 0; first < pairs; first += chunk) {
    Lanes partial[kPixels][2] = {};
    const int64_t end = std::min(first + chunk, pairs);
    for (int64_t pair = first; pair < end; ++pair) {
      const __m256i low = Load(panel + pair * 2 * kPanel);
      const __m256i high = Load(panel + pair * 2 * kPanel + kPanel);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        partial[pixel][0] += MultiplyPairs(read(pixel, pair, 0), low);
        partial[pixel][1] += MultiplyPairs(read(pixel, pair, 1), high);
      }
    }
    // Indexed only by constants, the partial sums stay in registers.
    int32_t stored[kPixels][kPanel];
#pragma GCC unroll 8
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(stored[pixel]), __m256i(partial[pixel][0]));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(stored[pixel] + 8),
                          __m256i(partial[pixel][1]));
    }
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      Sum* row = sums + pixel * stride;
#pragma omp simd
      for (int64_t c = 0; c < width; ++c) row[c] = stored[pixel][c] + (first > 0 ? row[c] : 0);
    }
  }
}

// read(from, half) is given the place of a pair for the panel's first channel. That moves by
// `channel_step` from one channel to the next.
template <typename Sum, typename Read>
void MultiplyPanels(const int16_t* panels, int64_t channels, std::span<const int32_t> offsets,
                    const int16_t* x, int64_t channel_step, std::span<const int32_t> origins,
                    Read read, Sum* sums, int64_t stride) {
  const int64_t pairs = std::ssize(offsets);
  for (int64_t channel = 0; channel < channels; channel += kPanel) {
    const auto multiply = [&]<int kPixels>(int64_t first) {
      std::array<const int16_t*, kPixels> starts;
      for (int i = 0; i < kPixels; ++i) starts[i] = x + origins[first + i] + channel * channel_step;
      const auto read_pair = [=, offset = offsets.data()](int pixel, int64_t pair, int half) {
        return read(starts[pixel] + offset[pair], half);
      };
      MultiplyTile<kPixels>(panels + channel * pairs * 2, pairs, read_pair,
                            sums + first * stride + channel, stride,
                            std::min(kPanel, channels - channel));
    };
    int64_t pixel = 0;
    for (; pixel + kTilePixels <= std::ssize(origins); pixel += kTilePixels)
      multiply.template operator()<kTilePixels>(pixel);
    for (; pixel < std::ssize(origins); ++pixel) multiply.template operator()<1>(pixel);
  }
}

// Where the first weight of a channel's pair is kept.
int64_t PlaceInPanels(int64_t channel, int64_t pair, int64_t pairs) {
  return 2 * ((channel / kPanel * pairs + pair) * kPanel + channel % kPanel);
}

}  // namespace

DenseFilter::DenseFilter(std::span<const int16_t> weights, std::span<const int32_t> offsets)
    : channels_(std::ssize(weights) / std::ssize(offsets)) {
  // An input whose neighbour is not the next one needed is paired with a weight of zero.
  const int64_t depth = std::ssize(offsets);
  std::vector<int64_t> places;  // Of each weight, in the panels of the first channel.
  for (int64_t k = 0; k < depth; ++k) {
    const int64_t place = 2 * kPanel * std::ssize(pair_offsets_);
    pair_offsets_.push_back(offsets[k]);
    places.push_back(place);
    if (k + 1 < depth && offsets[k + 1] == offsets[k] + 1) {
      places.push_back(place + 1);
      ++k;
    }
  }
  const int64_t pairs = std::ssize(pair_offsets_);
  panels_.resize(RoundUp(channels_, kPanel) * pairs * 2);
  for (int64_t channel = 0; channel < channels_; ++channel) {
    const int64_t start = PlaceInPanels(channel, 0, pairs);
    for (int64_t k = 0; k < depth; ++k) panels_[start + places[k]] = weights[channel * depth + k];
  }
}

template <typename Sum>
void DenseFilter::Apply(const int16_t* x, std::span<const int32_t> origins, Sum* sums,
                        int64_t stride) const {
  const auto same_pair = [](const int16_t* from, int /*half*/) {
    int32_t pair = 0;
    std::memcpy(&pair, from, sizeof(pair));
    return _mm256_set1_epi32(pair);
  };
  MultiplyPanels(panels_.data(), channels_, pair_offsets_, x, 0, origins, same_pair, sums, stride);
}

DepthwiseFilter::DepthwiseFilter(std::span<const int16_t> weights, std::span<const int32_t> offsets)
    : channels_(std::ssize(weights) / std::ssize(offsets)),
      offsets_(offsets.begin(), offsets.end()) {
  const int64_t taps = std::ssize(offsets);
  panels_.resize(RoundUp(channels_, kPanel) * taps * 2);
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t channel = 0; channel < channels_; ++channel)
      panels_[PlaceInPanels(channel, tap, taps)] = weights[tap * channels_ + channel];
  }
}

template <typename Sum>
void DepthwiseFilter::Apply(const int16_t* x, std::span<const int32_t> origins, Sum* sums,
                            int64_t stride) const {
  const auto own_inputs = [](const int16_t* from, int half) {
    return _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + half));
  };
  MultiplyPanels(panels_.data(), channels_, offsets_, x, 1, origins, own_inputs, sums, stride);
}

template void DenseFilter::Apply(const int16_t*, std::span<const int32_t>, int32_t*, int64_t) const;
template void DenseFilter::Apply(const int16_t*, std::span<const int32_t>, int64_t*, int64_t) const;
template void DepthwiseFilter::Apply(const int16_t*, std::span<const int32_t>, int32_t*,
                                     int64_t) const;
template void DepthwiseFilter::Apply(const int16_t*, std::span<const int32_t>, int64_t*,
                                     int64_t) const;

}  // namespace quantplan::tflite::exact
