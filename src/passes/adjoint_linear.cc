// Gradients of convolutions, matrix products and the Fourier transform.
#include <algorithm>
#include <array>
#include <numeric>

#include "src/passes/adjoint_rules.h"
#include "src/passes/window.h"

namespace quantplan::adjoint {
namespace {

Attributes WindowAttributes(const Window& window, int64_t groups) {
  return {{"strides", window.strides},
          {"dilations", window.dilations},
          {"pads", window.Pads()},
          {"group", groups}};
}

// Swaps each group's input and output channels, and reverses the taps.
Tensor Flipped(const Tensor& weights, int64_t groups) {
  Shape shape = weights.shape();
  const int64_t outputs = shape[0] / groups;
  const int64_t inputs = shape[1];
  const int64_t taps = weights.size() / (shape[0] * inputs);
  shape[0] = groups * inputs;
  shape[1] = outputs;
  Tensor flipped(Type::kFloat, shape);
  const float* from = weights.floats().data();
  float* to = flipped.floats().data();
  for (int64_t o = 0; o < groups * outputs; ++o) {
    for (int64_t i = 0; i < inputs; ++i, from += taps) {
      std::reverse_copy(from, from + taps,
                        to + ((o / outputs * inputs + i) * outputs + o % outputs) * taps);
    }
  }
  return flipped;
}

// Spreads each element of `g` back over the window that it was summed from.
Value Spread(const Site& s, const Value& g, const Tensor& weights, Window window, int64_t groups) {
  const Shape& input = s.ShapeOf(s.x());
  const Shape& output = s.ShapeOf(s.y());
  Ints unread(window.kernel.size());  // Trailing inputs that no window covers.
  bool as_convolution = true;
  for (size_t i = 0; i < unread.size(); ++i) {
    const int64_t covered = (output[i + 2] - 1) * window.strides[i] + window.Extent(i);
    const int64_t overhang = covered - window.begin[i] - input[i + 2];
    window.end[i] = std::max<int64_t>(overhang, 0);
    unread[i] = window.end[i] - overhang;
    as_convolution &=
        window.strides[i] == 1 && std::max(window.begin[i], overhang) < window.Extent(i);
  }
  if (as_convolution) {  // The runtime's Conv is several times faster than its ConvTranspose.
    for (size_t i = 0; i < unread.size(); ++i) {
      window.begin[i] = window.Extent(i) - 1 - window.begin[i];
      window.end[i] = window.Extent(i) - 1 - window.end[i];
    }
    return Op("Conv", {g, Constant(s.tape, Flipped(weights, groups))},
              WindowAttributes(window, groups));
  }
  Attributes attributes = WindowAttributes(window, groups);
  attributes["output_padding"] = unread;
  return Op("ConvTranspose", {g, Constant(s.tape, weights)}, attributes);
}

std::optional<Value> Unconvolve(const Site& s) {
  const Tensor* weights = s.tape.model.Constant(s.node.inputs[1]);
  if (!weights) return std::nullopt;
  const Window window(s.node, {weights->shape().begin() + 2, weights->shape().end()},
                      s.ShapeOf(s.x()));
  return Spread(s, s.g(), *weights, window, s.node.Int("group", 1));
}

std::optional<Value> UnconvolveTransposed(const Site& s) {
  if (s.node.attributes.contains("output_shape")) return std::nullopt;
  Attributes attributes = s.node.attributes;
  attributes.erase("output_padding");
  return Op("Conv", {s.g(), s.In(1)}, attributes);
}

Value Unaverage(const Site& s) {
  const Shape& input = s.ShapeOf(s.x());
  const Shape& output = s.ShapeOf(s.y());
  const Window window(s.node, s.node.Get("kernel_shape", Ints{}), input);
  const auto ones = [](const Shape& shape) {
    Tensor tensor(Type::kFloat, shape);
    std::ranges::fill(tensor.floats(), 1.0F);
    return tensor;
  };
  if (ElementCount(input) == ElementCount(output) * ElementCount(window.kernel) &&
      ElementCount(output) == output[0] * output[1] && std::ranges::max(window.begin) == 0 &&
      std::ranges::max(window.dilations) == 1) {
    return Op("Expand",
              {s.g() / static_cast<double>(ElementCount(window.kernel)), List(s.g(), input)});
  }
  // A window's divisor varies at the borders. It is the sum of ones there over their mean.
  Shape kernel = {input[1], 1};
  kernel.insert(kernel.end(), window.kernel.begin(), window.kernel.end());
  Window covering = window;
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t covered = (output[i + 2] - 1) * window.strides[i] + window.Extent(i);
    covering.end[i] = std::max<int64_t>(0, covered - window.begin[i] - input[i + 2]);
  }
  const Value all_ones = Constant(s.tape, ones(input));
  const Value sum =
      Op("Conv", {all_ones, Constant(s.tape, ones(kernel))}, WindowAttributes(covering, input[1]));
  const Value mean = Op("AveragePool", {all_ones}, s.node.attributes);
  return Spread(s, s.g() * (mean / sum), ones(kernel), window, input[1]);
}

Value Ungemm(const Site& s) {
  if (s.index == 2) return s.Unbroadcast(s.g() * s.node.Get("beta", 1.0F));
  const int64_t a = s.node.Int("transA", 0);
  const int64_t b = s.node.Int("transB", 0);
  const Attribute alpha = s.node.Get("alpha", 1.0F);
  const Value gradient = s.index == 0
                             ? Op("Gemm", {s.g(), s.In(1)}, {{"transB", 1 - b}, {"alpha", alpha}})
                             : Op("Gemm", {s.In(0), s.g()}, {{"transA", 1 - a}, {"alpha", alpha}});
  return (s.index == 0 ? a : b) ? Op("Transpose", {gradient}) : gradient;
}

Value Unmultiply(const Site& s) {
  // A vector is taken as one row on the left, and as one column on the right.
  std::array shapes = {s.ShapeOf(s.In(0)), s.ShapeOf(s.In(1))};
  Shape product = s.ShapeOf(s.y());
  Value g = s.g();
  Value other = s.In(1 - s.index);
  if (shapes[0].size() == 1 || shapes[1].size() == 1) {
    if (shapes[1].size() == 1) {
      shapes[1].push_back(1);
      product.push_back(1);
    }
    if (shapes[0].size() == 1) {
      shapes[0].insert(shapes[0].begin(), 1);
      product.insert(product.end() - 1, 1);
    }
    g = Reshape(g, product);
    other = Reshape(other, shapes[1 - s.index]);
  }
  Ints swap_last(shapes[1 - s.index].size());
  std::iota(swap_last.begin(), swap_last.end(), 0);
  std::swap(swap_last.rbegin()[0], swap_last.rbegin()[1]);
  const Value transposed = Op("Transpose", {other}, {{"perm", swap_last}});
  Value gradient = s.index == 0 ? Op("MatMul", {g, transposed}) : Op("MatMul", {transposed, g});
  std::copy_n(shapes[s.index].rbegin(), 2, product.rbegin());
  if (s.index == 1 && s.ShapeOf(s.x()).size() == 1) {
    product.pop_back();
    gradient = Reshape(gradient, product);
  }
  return s.Unbroadcast(gradient, product);
}

// The transform of length n is sqrt(n) times a unitary one, so its adjoint is n times its inverse.
std::optional<Value> Untransform(const Site& s) {
  const Shape& shape = s.ShapeOf(s.x());
  const auto scalar = [&](size_t input, int64_t fallback) {
    return s.In(input).name.empty() ? fallback : s.tape.trace.at(s.In(input).name).values.at(0);
  };
  const int64_t axis = (scalar(2, -2) + std::ssize(shape)) % std::ssize(shape);
  const int64_t n = shape[axis];
  const int64_t inverse = s.node.Int("inverse", 0);
  if (scalar(1, n) != n || (inverse && s.node.Int("onesided", 0))) return std::nullopt;
  const Value both_sides =
      Op("Pad", {s.g(), List(s.g(), {0, n - s.ShapeOf(s.y())[axis]}), {}, List(s.g(), {axis})});
  // Always given: the runtime crashes on an axis with an empty name.
  const Value along = Constant(s.tape, Tensor::Int64s({axis}).Reshaped({}));
  const Value back = Op("DFT", {both_sides, {}, along}, {{"inverse", 1 - inverse}});
  const auto length = static_cast<double>(n);
  return Slice(back, -1, 0, shape.back()) * (inverse ? 1 / length : length);
}

}  // namespace

Rules LinearRules() {
  return {
      {"AveragePool", OfData(Unaverage)},
      {"Conv", OfData(Unconvolve)},
      {"ConvTranspose", OfData(UnconvolveTransposed)},
      {"DFT", OfData(Untransform)},
      {"Gemm", Ungemm},
      {"MatMul", Unmultiply},
  };
}

}  // namespace quantplan::adjoint
