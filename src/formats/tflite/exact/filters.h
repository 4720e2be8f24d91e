// The sums of products in a layer, with AVX2. Inputs and weights are 16-bit integers, with their
// zero points taken off. An output pixel reads the input at its own origin plus fixed offsets, so
// one loop serves every stride and dilation, and no patches are copied.
//
// `Sum` is int32_t, which wraps around as on the device, or int64_t, which is exact.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace quantplan::tflite::exact {

// A filter may read this many elements past the last that it needs, and multiplies them by zero.
inline constexpr int kOverread = 16;

// sums[pixel * stride + channel] = sum over k of weights[channel, k] * x[origins[pixel] +
// offsets[k]]
class DenseFilter {
 public:
  DenseFilter(std::span<const int16_t> weights, std::span<const int32_t> offsets);

  template <typename Sum>
  void Apply(const int16_t* x, std::span<const int32_t> origins, Sum* sums, int64_t stride) const;

 private:
  int64_t channels_;
  // One instruction multiplies two neighbouring inputs by two weights and adds the products.
  std::vector<int32_t> pair_offsets_;
  std::vector<int16_t> panels_;  // By group of 16 channels, pair, channel and member of the pair.
};

// The same, with weights[k, channel] and x[origins[pixel] + offsets[k] + channel].
class DepthwiseFilter {
 public:
  DepthwiseFilter(std::span<const int16_t> weights, std::span<const int32_t> offsets);

  template <typename Sum>
  void Apply(const int16_t* x, std::span<const int32_t> origins, Sum* sums, int64_t stride) const;

 private:
  int64_t channels_;
  std::vector<int32_t> offsets_;
  std::vector<int16_t> panels_;  // As above, and the second of each pair is zero.
};

}  // namespace quantplan::tflite::exact
