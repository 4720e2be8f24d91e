#include "src/data/resample.h"

#include <algorithm>
#include <cmath>

namespace quantplan {
namespace {

// The run of source pixels that make one pixel of the result.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

std::vector<Taps> TapsAlong(int64_t source, int64_t scaled, int64_t kept) {
  const double step = static_cast<double>(source) / static_cast<double>(scaled);
  const double reach = std::max(step, 1.0);
  // An odd margin is halved to the even side, as in torchvision.
  double centre = (std::nearbyint(static_cast<double>(scaled - kept) / 2) + 0.5) * step;
  std::vector<Taps> all(kept);
  for (Taps& taps : all) {
    taps.first = std::max<int64_t>(std::llround(centre - reach), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + reach), source);
    float sum = 0;
    for (int64_t i = taps.first; i < end; ++i) {
      const double distance = std::abs(static_cast<double>(i) + 0.5 - centre) / reach;
      sum += taps.weights.emplace_back(std::max(0.0, 1 - distance));
    }
    for (float& weight : taps.weights) weight /= sum;
    centre += step;
  }
  return all;
}

template <typename Value>
void BlendRows(const Tensor& image, const Taps& taps, std::vector<float>& blend) {
  std::ranges::fill(blend, 0.0F);
  const Value* row = &image.As<Value>()[taps.first * blend.size()];
  for (const float weight : taps.weights) {
#pragma omp simd
    for (size_t i = 0; i < blend.size(); ++i) blend[i] += weight * row[i];
    row += blend.size();
  }
}

}  // namespace

Tensor Resample(const Tensor& image, const ImageSize& scaled, const ImageSize& kept) {
  const std::vector<Taps> columns = TapsAlong(image.shape()[1], scaled.width, kept.width);
  const auto blend_rows = image.type() == Type::kUint8 ? BlendRows<uint8_t> : BlendRows<uint16_t>;
  const Tensor result(Type::kFloat, {kept.height, kept.width, 4});
  float* to = result.floats().data();
  std::vector<float> blend(image.shape()[1] * 4);
  for (const Taps& rows : TapsAlong(image.shape()[0], scaled.height, kept.height)) {
    blend_rows(image, rows, blend);
    for (const Taps& taps : columns) {
      const float* from = &blend[taps.first * 4];
      for (const float weight : taps.weights) {
        for (int channel = 0; channel < 4; ++channel) to[channel] += weight * *from++;
      }
      to += 4;
    }
  }
  return result;
}

}  // namespace quantplan
