// Operators that blend or choose among neighbouring pixels: pools and resizing. Quantized ones
// take the result to be on the input's grid.
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

// compute(image, y, x, codes) is given the start of an image, and fills in one pixel of the result.
template <typename Compute>
Step ByPixels(const Operation& operation, Compute compute) {
  operation.RequireResultType(0);
  return operation.Unary([compute](const Tensor& input, const Tensor& result) {
    const Shape& shape = result.shape();
    std::vector<int32_t> codes(shape[2] * shape[3]);
    WithCodeType(input, [&]<typename T>(T) {
      for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
        const T* image = &input.As<T>()[row / shape[1] * (input.size() / shape[0])];
        for (int64_t x = 0; x < shape[2]; ++x)
          compute(image, row % shape[1], x, &codes[x * shape[3]]);
        StoreCodes(codes, result, row * std::ssize(codes));
      }
    });
  });
}

// With ties away from zero.
int64_t RoundedQuotient(int64_t sum, int64_t count) {
  return (sum + (sum > 0 ? count : -count) / 2) / count;
}

// The part of a window that is inside the image.
std::pair<int64_t, int64_t> Inside(const Slide& slide, int64_t position, int64_t size) {
  const int64_t start = position * slide.stride - slide.padding;
  return {std::max<int64_t>(start, 0), std::min(start + slide.window, size)};
}

template <bool kAverage>
Step Pool(const Operation& operation, const Shape& shape) {
  const auto options = operation.op.Get<schema::PoolT>();
  const Slide down = operation.Fit({options.height, options.stride_h}, shape[1], options.padding);
  const Slide across = operation.Fit({options.width, options.stride_w}, shape[2], options.padding);
  const int64_t depth = shape[3];
  operation.RequireResultShape({shape[0], down.positions, across.positions, depth});
  const Encoding to = operation.ResultEncoding(options.fused);
  return ByPixels(operation, [=](const auto* image, int64_t y, int64_t x, int32_t* codes) {
    const auto [top, bottom] = Inside(down, y, shape[1]);
    const auto [left, right] = Inside(across, x, shape[2]);
    std::fill_n(codes, depth, kAverage ? 0 : INT32_MIN);
    for (int64_t row = top; row < bottom; ++row) {
      for (int64_t column = left; column < right; ++column) {
        const auto* pixel = image + (row * shape[2] + column) * depth;
#pragma omp simd simdlen(8)
        for (int64_t c = 0; c < depth; ++c) {
          if constexpr (kAverage) {
            codes[c] = WrappingAdd(codes[c], pixel[c]);
          } else {
            codes[c] = codes[c] > pixel[c] ? codes[c] : pixel[c];
          }
        }
      }
    }
    if constexpr (kAverage) {
      const int64_t count = (bottom - top) * (right - left);
      for (int64_t c = 0; c < depth; ++c) codes[c] = RoundedQuotient(codes[c], count);
    }
    Map(codes, depth, codes, [to](int32_t code) { return to.Code(code - to.zero_point); });
  });
}

constexpr int64_t kWholePixel = 1 << 10;  // Bilinear positions have 10 fractional bits.

// An output lies between two inputs, and takes this share of the second.
template <typename Share>
struct Between {
  int64_t first;
  int64_t second;
  Share share;
};

// The step is rounded before it is multiplied, so positions drift unless it is a multiple of 2^-10.
std::vector<Between<int64_t>> BilinearSources(int64_t inputs, int64_t outputs,
                                              schema::BilinearT options) {
  const int64_t ends = options.align_corners && outputs > 1 ? 1 : 0;
  const int64_t step = RoundedQuotient((inputs - ends) * kWholePixel, outputs - ends);
  const int64_t start = options.half_pixel ? step / 2 - kWholePixel / 2 : 0;
  std::vector<Between<int64_t>> sources;
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t at = std::clamp<int64_t>(start + i * step, 0, (inputs - 1) * kWholePixel);
    const int64_t first = at / kWholePixel;
    sources.push_back({first, std::min(first + 1, inputs - 1), at % kWholePixel});
  }
  return sources;
}

Step ResizeBilinear(const Operation& operation, const Shape& from, const Shape& to) {
  const auto options = operation.op.Get<schema::BilinearT>();
  const auto rows = BilinearSources(from[1], to[1], options);
  const auto columns = BilinearSources(from[2], to[2], options);
  return ByPixels(operation, [=](const auto* image, int64_t y, int64_t x, int32_t* codes) {
    const Between<int64_t> down = rows[y];
    const Between<int64_t> across = columns[x];
    const int64_t depth = from[3];
    const auto* upper = image + down.first * from[2] * depth;
    const auto* lower = image + down.second * from[2] * depth;
    for (int64_t c = 0; c < depth; ++c) {
      const auto blend = [&](const auto* row) {
        return row[across.first * depth + c] * (kWholePixel - across.share) +
               row[across.second * depth + c] * across.share;
      };
      const int64_t sum = blend(upper) * (kWholePixel - down.share) + blend(lower) * down.share;
      codes[c] = static_cast<int32_t>(RoundedQuotient(sum, kWholePixel * kWholePixel));
    }
  });
}

// The distance between outputs, in inputs.
float FloatStep(int64_t inputs, int64_t outputs, bool align_corners) {
  const int64_t ends = align_corners && outputs > 1 ? 1 : 0;
  return static_cast<float>(inputs - ends) / static_cast<float>(outputs - ends);
}

// TFLite Micro has no 16-bit kernel, so 16-bit plans resize in float. Before the first input the
// share is negative, and both neighbours are that input.
std::vector<Between<float>> FloatBilinearSources(int64_t inputs, int64_t outputs,
                                                 schema::BilinearT options) {
  const float step = FloatStep(inputs, outputs, options.align_corners);
  const float centre = options.half_pixel ? 0.5F : 0;
  std::vector<Between<float>> sources;
  for (int64_t i = 0; i < outputs; ++i) {
    const float at = Unfused((static_cast<float>(i) + centre) * step) - centre;
    const int64_t first = std::min(static_cast<int64_t>(at), inputs - 1);
    const int64_t second = std::min(static_cast<int64_t>(std::ceil(at)), inputs - 1);
    sources.push_back({first, second, at - static_cast<float>(first)});
  }
  return sources;
}

Step ResizeFloats(const Operation& operation, const Shape& from, const Shape& to) {
  const auto options = operation.op.Get<schema::BilinearT>();
  const auto rows = FloatBilinearSources(from[1], to[1], options);
  const auto columns = FloatBilinearSources(from[2], to[2], options);
  operation.RequireResultType(0);
  return operation.Unary([=](const Tensor& x, const Tensor& y) {
    float* result = y.floats().data();
    for (int64_t row = 0; row < to[0] * to[1]; ++row) {
      const float* image = &x.floats()[row / to[1] * (x.size() / to[0])];
      const auto [top, bottom, down] = rows[row % to[1]];
      for (const auto [left, right, across] : columns) {
        for (int64_t c = 0; c < to[3]; ++c) {
          const auto term = [&](int64_t i, int64_t j, float i_share, float j_share) {
            return Unfused(image[(i * from[2] + j) * from[3] + c] * i_share * j_share);
          };
          *result++ = term(top, left, 1 - down, 1 - across) + term(bottom, left, down, 1 - across) +
                      term(top, right, 1 - down, across) + term(bottom, right, down, across);
        }
      }
    }
  });
}

// The positions are floats, whose rounding decides the ties.
std::vector<int64_t> NearestSources(int64_t inputs, int64_t outputs, schema::NearestT options) {
  const float step = FloatStep(inputs, outputs, options.align_corners);
  std::vector<int64_t> sources;
  for (int64_t i = 0; i < outputs; ++i) {
    float at = (static_cast<float>(i) + (options.half_pixel ? 0.5F : 0)) * step;
    if (options.align_corners) at = std::round(at);
    sources.push_back(std::min(static_cast<int64_t>(at), inputs - 1));
  }
  return sources;
}

Step ResizeNearest(const Operation& operation, const Shape& from, const Shape& to) {
  const auto options = operation.op.Get<schema::NearestT>();
  const std::vector<int64_t> rows = NearestSources(from[1], to[1], options);
  const std::vector<int64_t> columns = NearestSources(from[2], to[2], options);
  return ByPixels(operation, [=](const auto* image, int64_t y, int64_t x, int32_t* codes) {
    Map(image + (rows[y] * from[2] + columns[x]) * from[3], from[3], codes,
        [](int32_t code) { return code; });
  });
}

}  // namespace

Step PreparePool(const Operation& operation) {
  const Op code = operation.op.code;
  const bool pools = code == Op::AVERAGE_POOL_2D || code == Op::MAX_POOL_2D;
  const bool resizes = code == Op::RESIZE_BILINEAR || code == Op::RESIZE_NEAREST_NEIGHBOR;
  const bool blends_floats = code == Op::RESIZE_BILINEAR && operation.Result().is_float();
  if (!blends_floats && !((pools || resizes) && operation.Bits())) return {};
  const Shape from = StoredShape(operation.Input(0));
  const Shape to = StoredShape(operation.Result());
  operation.Require(from.size() == 4 && to.size() == 4 && ElementCount(from) > 0,
                    "its input and result must be images");
  if (code == Op::AVERAGE_POOL_2D) return Pool<true>(operation, from);
  if (code == Op::MAX_POOL_2D) return Pool<false>(operation, from);
  operation.RequireResultShape({from[0], to[1], to[2], from[3]});
  if (blends_floats) return ResizeFloats(operation, from, to);
  if (code == Op::RESIZE_BILINEAR) return ResizeBilinear(operation, from, to);
  return ResizeNearest(operation, from, to);
}

}  // namespace quantplan::tflite::exact
