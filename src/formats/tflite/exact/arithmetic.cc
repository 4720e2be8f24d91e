// Elementwise operators of two quantized operands, with broadcasting.
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

template <typename T, typename Function>
void MapPairs(const T* a, const T* b, int64_t count, T* to, Function function) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(function(a[i], b[i]));
}

// function(a, b) takes the operands in steps from zero, and gives the result likewise.
template <typename Function>
Step Elementwise(const Operation& operation, Fused activation, Function function) {
  operation.RequireResultType(0);
  operation.Require(operation.Bits(1) > 0 && operation.Bits(1) <= operation.Bits(0),
                    "its operands differ in type");
  const std::optional<Shape> shape =
      BroadcastShape(StoredShape(operation.Input(0)), StoredShape(operation.Input(1)));
  operation.Require(shape.has_value(), "the shapes of its operands do not broadcast");
  operation.RequireResultShape(*shape);

  const auto on_codes = [function, to = operation.ResultEncoding(activation),
                         a_zero = operation.InputEncoding(0).zero_point,
                         b_zero = operation.InputEncoding(1).zero_point](int32_t a, int32_t b) {
    return to.Code(function(a - a_zero, b - b_zero));
  };
  return operation.Binary([on_codes](const Tensor& a, const Tensor& b, const Tensor& y) {
    const Tensor first = Broadcast(a, y.shape());
    const Tensor second = Broadcast(b.Cast(a.type()), y.shape());  // PRELU's slopes keep 8 bits.
    const auto map = [&]<typename T>(T) {
      MapPairs(first.As<T>().data(), second.As<T>().data(), y.size(), y.As<T>().data(), on_codes);
    };
    if (y.type() == Type::kInt16) return map(int16_t{});
    map(int8_t{});
  });
}

int32_t WrappingProduct(int32_t a, int32_t b) {
  return static_cast<int32_t>(static_cast<uint32_t>(a) * static_cast<uint32_t>(b));
}

// Before two operands are added, both are brought to the scale `unit` / 2^`extra_bits`, where
// `unit` is twice the larger of their own.
struct CommonScale {
  CommonScale(const Operation& operation, int bits) : extra_bits(bits) {
    const double a_scale = operation.InputEncoding(0).scale;
    const double b_scale = operation.InputEncoding(1).scale;
    unit = 2 * std::max(a_scale, b_scale);
    a_ratio = QuantizeMultiplier(a_scale / unit);
    b_ratio = QuantizeMultiplier(b_scale / unit);
  }

  [[nodiscard]] int32_t First(int32_t a) const { return a_ratio.Times(a << extra_bits); }
  [[nodiscard]] int32_t Second(int32_t b) const { return b_ratio.Times(b << extra_bits); }

  int extra_bits;
  double unit;
  Multiplier a_ratio;
  Multiplier b_ratio;
};

template <int kSign>
Step AddOrSubtract(const Operation& operation, Fused activation) {
  const CommonScale common(operation, operation.Bits() == 16 ? 15 : 20);
  const double result_scale = operation.ResultEncoding().scale;
  const Multiplier ratio =
      QuantizeMultiplier(common.unit / std::ldexp(result_scale, common.extra_bits));
  return Elementwise(operation, activation, [=](int32_t a, int32_t b) {
    return ratio.Times(common.First(a) + kSign * common.Second(b));
  });
}

Step SquaredDifference(const Operation& operation) {
  const CommonScale common(operation, operation.Bits() == 16 ? 0 : 7);
  const double result_scale = operation.ResultEncoding().scale;
  const Multiplier ratio = QuantizeMultiplier(common.unit * common.unit /
                                              std::ldexp(result_scale, 2 * common.extra_bits));
  return Elementwise(operation, Fused::NONE, [=](int32_t a, int32_t b) {
    const int32_t difference = common.First(a) - common.Second(b);
    return ratio.Times(WrappingProduct(difference, difference));
  });
}

Multiplier ProductRatio(const Operation& operation) {
  return QuantizeMultiplier(double{operation.InputEncoding(0).scale} *
                            operation.InputEncoding(1).scale / operation.ResultEncoding().scale);
}

Step Multiply(const Operation& operation) {
  const Multiplier ratio = ProductRatio(operation);
  return Elementwise(operation, operation.op.Get<schema::MulT>().fused,
                     [=](int32_t a, int32_t b) { return ratio.Times(WrappingProduct(a, b)); });
}

Step ParametricRelu(const Operation& operation) {
  const Multiplier negative = ProductRatio(operation);
  const Multiplier positive = QuantizeMultiplier(double{operation.InputEncoding().scale} /
                                                 operation.ResultEncoding().scale);
  // One of the two terms is always zero.
  return Elementwise(operation, Fused::NONE, [=](int32_t x, int32_t slope) {
    const int32_t below = x < 0 ? x : 0;
    return positive.Times(x - below) + negative.Times(WrappingProduct(below, slope));
  });
}

// These compare codes and ignore the scales, as TFLite Micro does.
template <typename Prefer>
Step Extreme(const Operation& operation) {
  const int32_t zero_point = operation.ResultEncoding().zero_point;
  const int32_t a_offset = operation.InputEncoding(0).zero_point - zero_point;
  const int32_t b_offset = operation.InputEncoding(1).zero_point - zero_point;
  return Elementwise(operation, Fused::NONE, [=](int32_t a, int32_t b) {
    return Prefer{}(a + a_offset, b + b_offset) ? a + a_offset : b + b_offset;
  });
}

}  // namespace

Step PrepareArithmetic(const Operation& operation) {
  if (!operation.Bits()) return {};
  const Operator& op = operation.op;
  switch (op.code) {
    case Op::ADD:
      return AddOrSubtract<1>(operation, op.Get<schema::AddT>().fused);
    case Op::SUB:
      return AddOrSubtract<-1>(operation, op.Get<schema::SubT>().fused);
    case Op::MUL:
      return Multiply(operation);
    case Op::SQUARED_DIFFERENCE:
      return SquaredDifference(operation);
    case Op::PRELU:
      return ParametricRelu(operation);
    case Op::MAXIMUM:
      return Extreme<std::greater<>>(operation);
    case Op::MINIMUM:
      return Extreme<std::less<>>(operation);
    default:
      return {};
  }
}

}  // namespace quantplan::tflite::exact
