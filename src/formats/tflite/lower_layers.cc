// Operators that slide a window or multiply matrices.
#include <algorithm>
#include <array>
#include <functional>

#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

using enum Layout;
using schema::Padding;

constexpr int64_t kWidestWindow = 1 << 16;

// For any number of spatial axes. No dilations mean that all are 1.
Attributes WindowAttributes(const Site& s, Padding padding, const Ints& kernel, const Ints& strides,
                            Ints dilations = {}) {
  const int axes = static_cast<int>(kernel.size());
  dilations.resize(axes, 1);
  for (const Ints& sizes : {kernel, strides, dilations}) {
    s.Require(std::ranges::min(sizes) > 0 && std::ranges::max(sizes) <= kWidestWindow,
              "a window, stride or dilation is out of range");
  }
  const bool is_dilated = std::ranges::max(dilations) > 1;
  Attributes attributes = {{"kernel_shape", kernel}, {"strides", strides}};
  // The runtime's integer pool fails on this attribute, whatever its value.
  if (is_dilated) attributes["dilations"] = dilations;
  if (padding == Padding::VALID) return attributes;
  // The runtime's own SAME serves any input size, but not dilations or gaps between windows.
  const bool has_gaps = !std::ranges::equal(kernel, strides, std::greater_equal{});
  if (std::ranges::max(strides) > 1 && !is_dilated && !has_gaps) {
    attributes["auto_pad"] = std::string("SAME_UPPER");
    return attributes;
  }
  Ints pads(2 * kernel.size());
  for (int i = 0; i < axes; ++i) {
    const int64_t reach = (kernel[i] - 1) * dilations[i];
    const int64_t slack = strides[i] == 1 || reach == 0 ? 0 : (s.Size(0, i + 1) - 1) % strides[i];
    const int64_t total = std::max<int64_t>(0, reach - slack);
    pads[i] = total / 2;
    pads[i + axes] = total - pads[i];
  }
  attributes["pads"] = pads;
  return attributes;
}

Names LayerInputs(Site& s, const Value& input) {
  const LayerForm form = *LayerFormOf(s.op().code);
  Names inputs = {input, s.Parameter(1, form.order)};
  if (s.Has(form.bias)) inputs.push_back(s.Parameter(form.bias));
  return inputs;
}

template <typename Options>
void Convolve(Site& s, int64_t groups) {
  const auto options = s.op().Get<Options>();
  Attributes attributes = WindowAttributes(s, options.padding, {s.Size(1, 1), s.Size(1, 2)},
                                           {options.stride_h, options.stride_w},
                                           {options.dilation_h, options.dilation_w});
  attributes["group"] = groups;
  const Value sum = s.Emit("Conv", LayerInputs(s, s.In(0, kChannelsFirst)), attributes);
  s.Out(s.ActivateLayer(sum, options.fused), kChannelsFirst);
}

// The channels of an input whose stored shape is a placeholder are not known.
void Convolution(Site& s) {
  const Shape input = s.Info(0).Sizes();
  Convolve<schema::ConvT>(s, input.empty() ? 1 : std::max<int64_t>(1, input.back() / s.Size(1, 3)));
}

void Depthwise(Site& s) {
  const Shape input = s.Info(0).Sizes();
  const int64_t multiplier = std::max(1, s.op().Get<schema::DepthwiseT>().multiplier);
  const int64_t groups =
      !input.empty() && input.back() > 0 ? input.back() : s.Size(1, 3) / multiplier;
  s.Require(groups > 0, "its depth multiplier is too large");
  Convolve<schema::DepthwiseT>(s, groups);
}

// Whether the sizes of a transposed convolution's input and result are known before it runs.
bool HasFixedSizes(const Site& s, size_t spatial_axes) {
  const Shape input = s.Info(2).Sizes();
  const size_t rank = spatial_axes + 2;
  return s.Info(0).is_constant() && s.Numbers(0).size() == rank && input.size() == rank &&
         *std::min_element(input.begin() + 1, input.end() - 1) > 0;
}

// The result is cut to the size that the first input asks for. If that is computed, it is taken to
// be the usual one, and the caller adds a Reshape to it, which fails if it is not.
Attributes TransposedWindowAttributes(const Site& s, Padding padding, const Ints& kernel,
                                      const Ints& strides, const Ints& dilations) {
  Attributes attributes = WindowAttributes(s, Padding::VALID, kernel, strides, dilations);
  const size_t axes = kernel.size();
  Ints pads(2 * axes), extra(axes);
  for (size_t i = 0; i < axes; ++i) {
    const int64_t overlap = (kernel[i] - 1) * dilations[i] + 1 - strides[i];
    int64_t cut = overlap;
    if (HasFixedSizes(s, axes)) {
      cut += s.Info(2).Sizes()[i + 1] * strides[i] - s.Numbers(0)[i + 1];
    } else if (padding != Padding::SAME) {
      cut = std::min<int64_t>(overlap, 0);
    }
    if (padding == Padding::SAME) pads[i] = std::max<int64_t>(cut, 0) / 2;
    pads[i + axes] = std::max<int64_t>(cut, 0) - pads[i];
    extra[i] = std::max<int64_t>(-cut, 0);
  }
  attributes["pads"] = pads;
  attributes["output_padding"] = extra;
  return attributes;
}

void TransposedConvolution(Site& s) {
  const auto options = s.op().Get<schema::TransposeConvT>();
  const Attributes attributes =
      TransposedWindowAttributes(s, options.padding, {s.Size(1, 1), s.Size(1, 2)},
                                 {options.stride_h, options.stride_w}, {1, 1});
  const Value sum = s.Emit("ConvTranspose", LayerInputs(s, s.In(2, kChannelsFirst)), attributes);
  const Value y = s.ActivateLayer(sum, options.fused);
  if (HasFixedSizes(s, 2)) return s.Out(y, kChannelsFirst);
  const Value shape = s.Emit("Gather", {s.InAsInt64(0), s.List(kChannelsFirstOrder)});
  s.Out(s.View("Reshape", {y, shape}), kChannelsFirst);
}

// The weights of a convolution in 3-D have their two axes of channels last, in the reverse of
// ONNX's order. They are no Parameter, since LiteRT has only float kernels for them.
Value VolumeWeights(Site& s) {
  const Ints order = {4, 3, 0, 1, 2};
  const Variable& weights = s.Info(1);
  s.Require(weights.is_float() && weights.rank() == 5, "its weights must be floats with 5 axes");
  if (weights.is_constant()) return s.Constant(Permuted(weights.data, order));
  return s.Emit("Transpose", {s.In(1)}, {{"perm", order}});
}

void ConvolveVolume(Site& s) {
  const auto options = s.op().Get<schema::Conv3DT>();
  const Ints kernel = {s.Size(1, 0), s.Size(1, 1), s.Size(1, 2)};
  const Ints strides = {options.stride_d, options.stride_h, options.stride_w};
  const Ints dilations = {options.dilation_d, options.dilation_h, options.dilation_w};
  const Ints channels_first = {0, 4, 1, 2, 3};
  const auto convolve = [&](const char* op, size_t input, size_t bias,
                            const Attributes& attributes) {
    Names inputs = {s.Emit("Transpose", {s.In(input)}, {{"perm", channels_first}}),
                    VolumeWeights(s)};
    if (s.Has(bias)) inputs.push_back(s.In(bias));
    const Value y = s.Activate(s.Emit(op, inputs, attributes), options.fused);
    return s.Emit("Transpose", {y}, {{"perm", Inverse(channels_first)}});
  };
  if (s.op().code == Op::CONV_3D)
    return s.Out(
        convolve("Conv", 0, 2, WindowAttributes(s, options.padding, kernel, strides, dilations)));
  const Value y =
      convolve("ConvTranspose", 2, 3,
               TransposedWindowAttributes(s, options.padding, kernel, strides, dilations));
  s.Out(HasFixedSizes(s, 3) ? y : s.Emit("Reshape", {y, s.InAsInt64(0)}));
}

void FullyConnected(Site& s) {
  const auto options = s.op().Get<schema::FullyConnectedT>();
  s.Require(!options.shuffled && options.numerics.empty(), "its weights are in a special format");
  const Shape input = s.Info(0).Sizes();
  const bool in_rows = input.size() == 2 && input[1] == s.Size(1, 1);
  const Value rows = in_rows ? s.In(0) : s.View("Reshape", {s.In(0), s.List({-1, s.Size(1, 1)})});
  const Value y = s.ActivateLayer(s.Emit("Gemm", LayerInputs(s, rows), {{"transB", int64_t{1}}}),
                                  options.fused);
  if (in_rows || !options.keep_rank) return s.Out(y);
  const Value leading = s.Emit("Shape", {s.In(0)}, {{"end", int64_t{-1}}});
  const Value shape = s.Emit("Concat", {leading, s.List({s.Size(1, 0)})}, {{"axis", int64_t{0}}});
  s.Out(s.View("Reshape", {y, shape}));
}

void BatchProduct(Site& s) {
  const auto options = s.op().Get<schema::BatchMatMulT>();
  const auto operand = [&](size_t input, bool transposed) {
    if (!transposed) return s.In(input);
    Ints order = {0, 1, 2, 3, 4, 5, 6, 7};
    order.resize(std::max(2, s.Info(input).rank()));
    std::swap(order.rbegin()[0], order.rbegin()[1]);
    return s.View("Transpose", {s.In(input)}, {{"perm", order}});
  };
  s.Out(s.Emit("MatMul", {operand(0, options.transpose_a), operand(1, options.transpose_b)}));
}

void Pool(Site& s) {
  const auto options = s.op().Get<schema::PoolT>();
  const Attributes attributes = WindowAttributes(
      s, options.padding, {options.height, options.width}, {options.stride_h, options.stride_w});
  const Value x = s.In(0, kChannelsFirst);
  const Value y =
      s.op().code == Op::L2_POOL_2D
          ? s.Emit("Sqrt", {s.Emit("AveragePool", {s.Emit("Mul", {x, x})}, attributes)})
          : s.Emit(s.op().code == Op::MAX_POOL_2D ? "MaxPool" : "AveragePool", {x}, attributes);
  s.Out(s.Activate(y, options.fused), kChannelsFirst);
}

template <typename Options>
void Resize(Site& s) {
  const auto options = s.op().Get<Options>();
  const bool centred = options.align_corners || options.half_pixel;
  const Attributes attributes = {
      {"mode", std::string(s.op().code == Op::RESIZE_BILINEAR ? "linear" : "nearest")},
      {"nearest_mode", std::string(centred ? "round_prefer_ceil" : "floor")},
      {"coordinate_transformation_mode", std::string(options.align_corners ? "align_corners"
                                                     : centred             ? "half_pixel"
                                                                           : "asymmetric")}};
  const Value x = s.In(0, kChannelsFirst);
  const Value sizes =
      s.Emit("Concat", {s.Emit("Shape", {x}, {{"end", int64_t{2}}}), s.InAsInt64(1)},
             {{"axis", int64_t{0}}});
  s.Out(s.Emit("Resize", {x, "", "", sizes}, attributes), kChannelsFirst);
}

// x / (bias + alpha * sum of neighbouring channels' squares)^beta. A pool along the channels does
// the sum, since ONNX's own operator has no gradient rule.
void NormalizeLocally(Site& s) {
  const auto options = s.op().Get<schema::LocalNormT>();
  const int64_t radius = options.radius;
  const int64_t width = 2 * radius + 1;
  Attributes window = WindowAttributes(s, Padding::VALID, {1, width}, {1, 1});
  const Value x = s.In(0);
  const Value squares =
      s.Emit("Pad", {s.Emit("Mul", {x, x}), s.List({0, 0, 0, radius, 0, 0, 0, radius})});
  const Value sum = s.Emit("Mul", {s.Emit("AveragePool", {squares}, window),
                                   s.Scalar(options.alpha * static_cast<float>(width))});
  const Value base = s.Emit("Add", {sum, s.Scalar(options.bias)});
  s.Out(s.Emit("Mul", {x, s.Emit("Pow", {base, s.Scalar(-options.beta)})}));
}

// A complex tensor has one more axis at the end, for its two parts.
void FourierTransform(Site& s) {
  const Ints lengths = s.Numbers(1);
  s.Require(lengths.size() == 2 && std::ranges::min(lengths) > 0 &&
                std::ranges::max(lengths) <= kWidestWindow,
            "its lengths are out of range");
  const Value axes = s.List({-2, -1});
  const Value padded =
      s.Emit("Pad", {s.In(0), s.List({0, 0, lengths[0] - 1, lengths[1] - 1}), "", axes});
  const Value frames = s.Emit("Slice", {padded, s.List({0, 0}), s.List(lengths), axes});
  const Value rows = s.Emit("DFT", {s.Emit("Unsqueeze", {frames, s.List({-1})}), "", s.Index(-2)},
                            {{"onesided", int64_t{1}}});
  s.Out(lengths[0] == 1 ? rows : s.Emit("DFT", {rows, "", s.Index(-3)}));
}

}  // namespace

Rules LayerRules() {
  return {
      {Op::AVERAGE_POOL_2D, Pool},
      {Op::BATCH_MATMUL, BatchProduct},
      {Op::CONV_2D, Convolution},
      {Op::CONV_3D, ConvolveVolume},
      {Op::CONV_3D_TRANSPOSE, ConvolveVolume},
      {Op::DEPTHWISE_CONV_2D, Depthwise},
      {Op::FULLY_CONNECTED, FullyConnected},
      {Op::L2_POOL_2D, Pool},
      {Op::LOCAL_RESPONSE_NORMALIZATION, NormalizeLocally},
      {Op::MAX_POOL_2D, Pool},
      {Op::RESIZE_BILINEAR, Resize<schema::BilinearT>},
      {Op::RESIZE_NEAREST_NEIGHBOR, Resize<schema::NearestT>},
      {Op::RFFT2D, FourierTransform},
      {Op::TRANSPOSE_CONV, TransposedConvolution},
  };
}

}  // namespace quantplan::tflite::lowering
