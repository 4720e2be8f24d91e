// Convolutions and dense layers. All run as one convolution: the input is laid on a canvas of
// zeros, filters sum products over it, and each channel's sum is biased, rescaled and clamped.
#include "src/formats/tflite/exact/canvas.h"
#include "src/formats/tflite/exact/filters.h"

namespace quantplan::tflite::exact {
namespace {

// The pixels whose sums are held at once. It is a multiple of the filters' tile, and with 512
// channels their sums take 192 KiB, which fits a core's second-level cache.
constexpr int64_t kBlockPixels = 96;

// From a layer's sums to its codes. The lists are by channel.
template <typename Sum>
struct Rescaling {
  std::vector<Sum> biases;
  std::vector<int32_t> multipliers;
  std::vector<int32_t> shifts;
  Encoding result;

  void Apply(const Sum* sums, int64_t pixels, int32_t* codes) const {
    using Wrapping = std::make_unsigned_t<Sum>;
    const int64_t channels = std::ssize(biases);
    const Sum* bias = biases.data();
    const int32_t* multiplier = multipliers.data();
    const int32_t* shift = shifts.data();
    const Encoding to = result;
    for (int64_t pixel = 0; pixel < pixels; ++pixel, sums += channels, codes += channels) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const auto sum = static_cast<Sum>(static_cast<Wrapping>(sums[c]) + bias[c]);
        codes[c] = to.Code(Rescale(sum, multiplier[c], shift[c]));
      }
    }
  }

  static int32_t Rescale(Sum sum, int32_t multiplier, int shift) {
    return Multiplier{multiplier, shift}.Times(sum);
  }
};

struct Layer {
  Canvas canvas;
  int64_t channels = 0;
  int64_t groups = 1;
  Fused activation = Fused::NONE;
  size_t input = 0;  // Positions among the operator's inputs.
  size_t bias = 2;
  bool short_sums = false;  // Whether it sums in 32 bits, even if its input has 16.
};

template <typename Sum>
Rescaling<Sum> RescalingOf(const Operation& operation, const Layer& layer) {
  Rescaling<Sum> rescaling{.result = operation.ResultEncoding(layer.activation)};
  if (operation.op.Input(layer.bias) != kAbsent) {
    const Tensor bias = operation.Constant(layer.bias);
    operation.Require((bias.type() == Type::kInt32 || bias.type() == Type::kInt64) &&
                          bias.size() == layer.channels,
                      "its bias must be a constant with an integer for each channel");
    for (const int64_t value : bias.ToInt64s()) rescaling.biases.push_back(static_cast<Sum>(value));
  }
  rescaling.biases.resize(layer.channels);

  const double input_scale = operation.InputEncoding(layer.input).scale;
  const std::vector<float>& scales = operation.Input(1).quantization->scales;
  operation.Require(scales.size() == 1 || std::ssize(scales) == layer.channels,
                    "its weights need one scale, or one for each channel");
  for (int64_t channel = 0; channel < layer.channels; ++channel) {
    const float scale = scales[channel % scales.size()];
    operation.Require(std::isfinite(scale) && scale >= 0, "a scale of its weights is out of range");
    const auto [multiplier, shift] =
        QuantizeMultiplier(input_scale * scale / rescaling.result.scale);
    rescaling.multipliers.push_back(multiplier);
    rescaling.shifts.push_back(shift);
  }
  return rescaling;
}

// With a filter for each group.
template <typename Sum, typename Filter>
Step Convolve(const Operation& operation, const Layer& layer, std::vector<Filter> filters) {
  const auto compute = [layer, filters = std::move(filters), origins = layer.canvas.Origins(),
                        rescaling = RescalingOf<Sum>(operation, layer),
                        from = operation.InputEncoding(layer.input)](const Tensor& x,
                                                                     const Tensor& y) {
    const std::vector<int16_t> canvas = layer.canvas.Lay(x, from.zero_point);
    std::vector<Sum> sums(std::min(kBlockPixels, std::ssize(origins)) * layer.channels);
    std::vector<int32_t> codes(sums.size());
    for (int64_t first = 0; first < std::ssize(origins); first += kBlockPixels) {
      const int64_t pixels = std::min(kBlockPixels, std::ssize(origins) - first);
      for (int64_t group = 0; group < layer.groups; ++group) {
        filters[group].Apply(canvas.data(), std::span(origins).subspan(first, pixels),
                             &sums[group * layer.channels / layer.groups], layer.channels);
      }
      rescaling.Apply(sums.data(), pixels, codes.data());
      StoreCodes(std::span(codes).first(pixels * layer.channels), y, first * layer.channels);
    }
  };
  return operation.Unary(compute, layer.input);
}

Step PackAndConvolve(const Operation& operation, const Layer& layer) {
  const Canvas& canvas = layer.canvas;
  const double area = static_cast<double>(canvas.rows.size) * canvas.columns.size;
  operation.Require(area * canvas.input[0] * canvas.input[3] * canvas.copies < INT32_MAX,
                    "its padded input is too large");
  const bool wide_input = operation.Bits(layer.input) == 16;
  operation.Require(!wide_input || operation.InputEncoding(layer.input).zero_point == 0,
                    "a 16-bit input must have a zero point of 0");
  const auto convolve = [&](auto filters) {
    if (wide_input && !layer.short_sums)
      return Convolve<int64_t>(operation, layer, std::move(filters));
    return Convolve<int32_t>(operation, layer, std::move(filters));
  };

  const Tensor unpacked = Unpacked(operation.Constant(1), Type::kInt16);
  const std::span<const int16_t> weights = unpacked.As<int16_t>();
  if (operation.op.code == Op::DEPTHWISE_CONV_2D)
    return convolve(std::vector{DepthwiseFilter(weights, canvas.Offsets(0, 1))});
  std::vector<DenseFilter> filters;
  filters.reserve(layer.groups);
  const int64_t inputs = canvas.input[3] / layer.groups;
  const int64_t share = std::ssize(weights) / layer.groups;
  for (int64_t group = 0; group < layer.groups; ++group) {
    filters.emplace_back(weights.subspan(group * share, share),
                         canvas.Offsets(group * inputs, inputs));
  }
  return convolve(std::move(filters));
}

// Convolutions and dense layers sum in the type of their bias, which the options give if they have
// none.
bool HasShortSums(const Operation& operation, Element stated) {
  if (operation.op.Input(2) == kAbsent) return stated == Element::INT32;
  return operation.Input(2).type == Element::INT32;
}

template <typename Options>
Layer Sliding(const Operation& operation, const Shape& x, const Shape& w, int64_t channels) {
  const auto options = operation.op.Get<Options>();
  const Slide down =
      operation.Fit({w[1], options.stride_h, options.dilation_h}, x[1], options.padding);
  const Slide across =
      operation.Fit({w[2], options.stride_w, options.dilation_w}, x[2], options.padding);
  operation.RequireResultShape({x[0], down.positions, across.positions, channels});
  return {.canvas = {x, Forwards(down, x[1]), Forwards(across, x[2])},
          .channels = channels,
          .activation = options.fused};
}

Layer ConvLayer(const Operation& operation, const Shape& x, const Shape& w) {
  Layer layer = Sliding<schema::ConvT>(operation, x, w, w[0]);
  layer.groups = x[3] / w[3];
  operation.Require(x[3] % w[3] == 0 && w[0] % layer.groups == 0, "its channels do not fit");
  layer.short_sums = HasShortSums(operation, operation.op.Get<schema::ConvT>().bias_type);
  return layer;
}

Layer DepthwiseLayer(const Operation& operation, const Shape& x, const Shape& w) {
  operation.Require(w[0] == 1 && w[3] % x[3] == 0, "its channels do not fit");
  Layer layer = Sliding<schema::DepthwiseT>(operation, x, w, w[3]);
  layer.canvas.copies = w[3] / x[3];
  return layer;
}

Layer TransposedLayer(const Operation& operation, const Shape& x, const Shape& w) {
  const auto options = operation.op.Get<schema::TransposeConvT>();
  const Shape y = StoredShape(operation.Result());
  operation.Require(y.size() == 4 && y[0] == x[0] && y[3] == w[0] && x[3] == w[3],
                    "its channels do not fit");
  const Slide down = operation.Fit({w[1], options.stride_h}, y[1], options.padding);
  const Slide across = operation.Fit({w[2], options.stride_w}, y[2], options.padding);
  return {.canvas = {x, Backwards(down, x[1], y[1]), Backwards(across, x[2], y[2])},
          .channels = w[0],
          .activation = options.fused,
          .input = 2,
          .bias = 3};
}

// Each row of the input is a pixel of an image that is one pixel high.
Layer DenseLayer(const Operation& operation, const Shape& x, const Shape& w) {
  const auto options = operation.op.Get<schema::FullyConnectedT>();
  const int64_t rows = ElementCount(x) / w[1];
  operation.Require(!options.shuffled && ElementCount(x) == rows * w[1] &&
                        ElementCount(StoredShape(operation.Result())) == rows * w[0],
                    "its weights do not fit its input and result");
  return {.canvas = {.input = {1, 1, rows, w[1]}, .columns = {.size = rows, .outputs = rows}},
          .channels = w[0],
          .activation = options.fused,
          .short_sums = HasShortSums(operation, options.bias_type)};
}

}  // namespace

Step PrepareLayer(const Operation& operation) {
  const Op code = operation.op.code;
  Layer (*describe)(const Operation&, const Shape&, const Shape&) = nullptr;
  if (code == Op::CONV_2D) describe = ConvLayer;
  if (code == Op::DEPTHWISE_CONV_2D) describe = DepthwiseLayer;
  if (code == Op::TRANSPOSE_CONV) describe = TransposedLayer;
  if (code == Op::FULLY_CONNECTED) describe = DenseLayer;
  const size_t input = code == Op::TRANSPOSE_CONV ? 2 : 0;
  if (!describe || !operation.Bits(input)) return {};

  const Tensor weights = operation.Constant(1);
  operation.Require((weights.type() == Type::kInt8 || weights.type() == Type::kInt4) &&
                        IsQuantized(operation.Input(1)),
                    "its weights must be a quantized constant of 4 or 8 bits");
  operation.Require(std::ranges::all_of(operation.Input(1).quantization->zero_points,
                                        [](int64_t zero_point) { return zero_point == 0; }),
                    "its weights must have a zero point of 0");
  const Shape x = StoredShape(operation.Input(input));
  const bool ranks_fit =
      code == Op::FULLY_CONNECTED ? weights.rank() == 2 : weights.rank() == 4 && x.size() == 4;
  operation.Require(ranks_fit && weights.size() > 0 && ElementCount(x) > 0,
                    "its input or its weights are empty or have the wrong rank");
  operation.RequireResultType(input);
  return PackAndConvolve(operation, describe(operation, x, weights.shape()));
}

}  // namespace quantplan::tflite::exact
