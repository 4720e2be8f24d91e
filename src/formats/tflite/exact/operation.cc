// The checks and the handling of tensors that kernels share.
#include "src/formats/tflite/exact/operation.h"

#include <cstring>

#include "src/base/errors.h"

namespace quantplan::tflite::exact {
namespace {

bool IsActivation(const Variable& tensor) {
  return IsQuantized(tensor) && (tensor.type == Element::INT8 || tensor.type == Element::INT16);
}

}  // namespace

void Operation::Require(bool condition, std::string_view what) const {
  if (!condition)
    throw InputError("cannot run the {} that writes '{}': {}", op.Name(), Result().name, what);
}

const Variable& Operation::Input(size_t input) const {
  Require(op.Input(input) != kAbsent, "an input is missing");
  const Variable& tensor = graph.tensors[op.inputs[input]];
  Require(!tensor.is_state, "it reads a recurrent state");
  return tensor;
}

Tensor Operation::Constant(size_t input) const {
  if (op.Input(input) == kAbsent) return {};
  return constants[op.inputs[input]];
}

int Operation::Bits(size_t input) const {
  if (!IsActivation(Result()) || !IsActivation(Input(input))) return 0;
  return BitsOf(TypeOf(Input(input).type));
}

Encoding Operation::EncodingOf(const Variable& tensor) const {
  Require(IsQuantized(tensor) && tensor.quantization->scales.size() == 1,
          std::format("'{}' must have one scale", tensor.name));
  Require(IsActivation(tensor) || tensor.type == Element::UINT8,
          std::format("'{}' must have 8 or 16 bits", tensor.name));
  Encoding encoding{tensor.quantization->scales[0], 0, INT8_MIN, INT8_MAX};
  if (tensor.type == Element::INT16) encoding = {encoding.scale, 0, INT16_MIN, INT16_MAX};
  if (tensor.type == Element::UINT8) encoding = {encoding.scale, 0, 0, UINT8_MAX};

  const std::vector<int64_t>& zero_points = tensor.quantization->zero_points;
  const int64_t zero_point = zero_points.empty() ? 0 : zero_points[0];
  Require(std::isfinite(encoding.scale) && encoding.scale > 0 && zero_point >= encoding.low &&
              zero_point <= encoding.high,
          std::format("the scale or zero point of '{}' is out of range", tensor.name));
  encoding.zero_point = static_cast<int32_t>(zero_point);
  return encoding;
}

Encoding Operation::ResultEncoding(Fused activation) const {
  const Encoding full = EncodingOf(Result());
  switch (activation) {
    case Fused::NONE:
      return full;
    case Fused::RELU:
      return {full.scale, full.zero_point, full.zero_point, full.high};
    case Fused::RELU6:
      return {full.scale, full.zero_point, full.zero_point, full.Quantize(6)};
    default:
      Require(activation == Fused::RELU_N1_TO_1, "its fused activation is not a clamp");
      return {full.scale, full.zero_point, full.Quantize(-1), full.Quantize(1)};
  }
}

void Operation::RequireResultShape(const Shape& shape) const {
  Require(StoredShape(Result()) == shape,
          std::format("its result has the shape {}, but is stored with {}", ShapeText(shape),
                      ShapeText(StoredShape(Result()))));
}

void Operation::RequireResultType(size_t input) const {
  Require(Input(input).type == Result().type, "its input and its result differ in type");
}

Slide Operation::Fit(Slide slide, int64_t size, schema::Padding padding) const {
  Require(slide.window > 0 && slide.stride > 0 && slide.dilation > 0,
          "its window, stride and dilation must be positive");
  const int64_t starts = padding == schema::Padding::SAME ? size : size - slide.reach() + 1;
  Require(starts > 0, "its window is larger than its input");
  slide.positions = (starts + slide.stride - 1) / slide.stride;
  const int64_t covered = (slide.positions - 1) * slide.stride + slide.reach();
  slide.padding = std::max<int64_t>(covered - size, 0) / 2;
  return slide;
}

Step Operation::Unary(std::function<void(const Tensor&, const Tensor&)> compute,
                      size_t input) const {
  Require(op.outputs.size() == 1, "it has the wrong number of outputs");
  Require(ElementCount(StoredShape(Input(input))) > 0, "its input is empty");
  return
      [compute = std::move(compute), x = op.inputs[input], y = op.outputs[0],
       type = TypeOf(Result().type), shape = StoredShape(Result())](std::vector<Tensor>& values) {
        values[y] = Tensor(type, shape);
        compute(values[x], values[y]);
      };
}

Step Operation::Binary(
    std::function<void(const Tensor&, const Tensor&, const Tensor&)> compute) const {
  Require(op.outputs.size() == 1, "it has the wrong number of outputs");
  for (const size_t input : {0, 1})
    Require(ElementCount(StoredShape(Input(input))) > 0, "an input is empty");
  return
      [compute = std::move(compute), a = op.inputs[0], b = op.inputs[1], y = op.outputs[0],
       type = TypeOf(Result().type), shape = StoredShape(Result())](std::vector<Tensor>& values) {
        values[y] = Tensor(type, shape);
        compute(values[a], values[b], values[y]);
      };
}

void StoreCodes(std::span<const int32_t> codes, const Tensor& to, int64_t first) {
  WithCodeType(to, [&]<typename T>(T) {
    Map(codes.data(), std::ssize(codes), to.As<T>().data() + first, std::identity{});
  });
}

Tensor Unpacked(const Tensor& integers, Type type) {
  if (integers.type() != Type::kInt4) return integers.Cast(type);
  const Tensor bytes(Type::kInt8, integers.shape());
  const std::span<int8_t> from = integers.As<int8_t>();
  const std::span<int8_t> to = bytes.As<int8_t>();
  for (size_t i = 0; i < to.size(); ++i) {
    // Moved to the top of a byte and back, a half keeps its sign.
    const auto at_top = static_cast<int8_t>(i % 2 == 0 ? from[i / 2] << 4 : from[i / 2]);
    to[i] = static_cast<int8_t>(at_top >> 4);
  }
  return bytes.Cast(type);
}

std::optional<Shape> BroadcastShape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) a[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != a[axis]) return std::nullopt;
  }
  return a;
}

// Works outwards from the last axis, so that most bytes are copied in long blocks.
Tensor Broadcast(Tensor x, const Shape& shape) {
  Shape reached = x.shape();
  reached.insert(reached.begin(), shape.size() - reached.size(), 1);
  int64_t block = BitsOf(x.type()) / 8;
  for (size_t axis = shape.size(); axis-- > 0; block *= shape[axis]) {
    if (reached[axis] == shape[axis]) continue;
    reached[axis] = shape[axis];
    const Tensor repeated(x.type(), reached);
    char* to = repeated.As<char>().data();
    const std::string_view from = x.bytes();
    for (size_t at = 0; at < from.size(); at += block) {
      for (int64_t copy = 0; copy < shape[axis]; ++copy, to += block)
        std::memcpy(to, from.data() + at, block);
    }
    x = repeated;
  }
  return x;
}

}  // namespace quantplan::tflite::exact
