// Functions of one quantized operand. Each is worked out once for every code, and then looked up.
#include "src/formats/tflite/exact/approximations.h"
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

// From the input to the result, both in steps from zero.
using Curve = std::function<int32_t(int32_t)>;

Step LookUp(const Operation& operation, const Curve& curve, Fused activation = Fused::NONE) {
  operation.RequireResultType(0);
  operation.RequireResultShape(StoredShape(operation.Input(0)));
  const Encoding from = operation.InputEncoding();
  const Encoding to = operation.ResultEncoding(activation);
  std::vector<int16_t> table;
  for (int32_t code = from.low; code <= from.high; ++code)
    table.push_back(static_cast<int16_t>(to.Code(curve(code - from.zero_point))));
  return operation.Unary([table, from](const Tensor& x, const Tensor& y) {
    WithCodeType(x, [&]<typename T>(T) {
      const int16_t* at_zero = table.data() - from.low;
      std::ranges::transform(x.As<T>(), y.As<T>().begin(),
                             [at_zero](T code) { return static_cast<T>(at_zero[code]); });
    });
  });
}

// The slope is 1 above zero and `slope` below.
Curve TwoSlopes(double from, double to, double slope) {
  const Multiplier above = QuantizeMultiplier(from / to);
  const Multiplier below = QuantizeMultiplier(from * std::abs(slope) / to);
  return [=](int32_t x) {
    if (x >= 0) return above.Times(x);
    return slope < 0 ? -below.Times(x) : below.Times(x);
  };
}

Curve Absolute(float from, float to) {
  const Multiplier ratio = QuantizeMultiplier(from / to);
  return [=](int32_t x) { return ratio.Times(std::abs(x)); };
}

Curve ExponentialLinear(float from, float to) {
  return [=](int32_t x) {
    float real = from * static_cast<float>(x);
    if (real < 0) real = std::exp(real) - 1;
    return Encoding{1, 0, INT16_MIN, INT16_MAX}.Quantize(real * (1 / to));
  };
}

// The root of the code is kept with 20 fractional bits. TFLite Micro stops at a negative input.
Curve InverseRoot(double from, double to) {
  Multiplier ratio = QuantizeMultiplier(1 / (std::sqrt(from) * to));
  ratio.shift = std::max(ratio.shift - 20, -31);
  return [=](int32_t x) {
    if (x <= 0) return INT16_MAX;
    Multiplier root = InverseSqrt(x);
    root.shift += 20;
    return ratio.Times(root.Times(1));
  };
}

// x * gate, where gate = clamp(x / 3, -1, 1) / 2 + 1/2. All of it is in 16 bits, with 7 more
// fractional bits for x and 15 for the gate.
Curve HardSwish(float from, float to) {
  const float fine = from / 128;
  const Multiplier to_result = QuantizeMultiplier(fine / to);
  const Multiplier to_gate = QuantizeMultiplier(fine / (3.0F / 32768));
  const auto saturate = [](int64_t x) { return std::clamp<int64_t>(x, INT16_MIN, INT16_MAX); };
  const auto times = [](int64_t x, Multiplier m) { return (x * m.Short() + (1 << 14)) >> 15; };
  return [=](int32_t steps) {
    const int64_t x = steps * 128;
    int64_t third = 0;
    if (to_gate.shift > 0) {
      // The last doubling comes after the product, so that only it can saturate the result.
      third = saturate(2 * times(saturate(x << (to_gate.shift - 1)), to_gate));
    } else {
      third = RoundingShift(times(x, to_gate), -to_gate.shift);
    }
    const int64_t gate = (third + 32768) / 2;
    const int64_t product = gate * times(x, to_result) / 32768;
    if (to_result.shift > 0) return static_cast<int32_t>(saturate(product << to_result.shift));
    return RoundingShift(product, -to_result.shift);
  };
}

// At 8 bits the input is brought to Q4. What might not fit there saturates the result.
Curve Sigmoid8(float from, int32_t (*function)(int32_t), int result_bits) {
  const Multiplier to_q4 = QuantizeMultiplier(std::ldexp(double{from}, 27));
  const double radius = std::floor(std::ldexp(15.0, 27 - to_q4.shift));
  return [=](int32_t x) {
    if (x <= -radius) return INT16_MIN;
    if (x >= radius) return INT16_MAX;
    return RoundingShift(function(to_q4.Times(x)), 31 - result_bits);
  };
}

// At 16 bits the input is brought to units of 1 / (3 * 4096) by a multiplier of 15 bits, which is
// truncated. A scale within 2^0.001 of 2^-12, or of up to 2^`highest_power`, counts as that power.
Curve TablePosition(float from, int highest_power) {
  double multiplier = double{from} * 4096 * 3;
  const float logarithm = std::log(from) * (1 / std::log(2.0F));
  for (int power = -12; power <= highest_power; ++power) {
    if (std::abs(logarithm - static_cast<float>(power)) < 1e-3F) multiplier = 3 << (power + 12);
  }
  int shift = 0;
  for (; multiplier <= 32767 / 2.0 && shift <= 30; ++shift) multiplier *= 2;
  const auto whole = static_cast<int64_t>(std::min<double>(multiplier, INT32_MAX));
  const int64_t half = (int64_t{1} << shift) / 2;
  return [=](int32_t x) { return static_cast<int32_t>(x * whole + half) >> shift; };
}

// The result has 25 fractional bits until it is rounded to 15.
Curve Logistic16(float from) {
  return [position = TablePosition(from, -12)](int32_t x) {
    const int64_t at = position(x);
    const int32_t of_magnitude = TabulatedLogistic(std::abs(at), 9, INT16_MAX << 10);
    const int32_t fine = at >= 0 ? of_magnitude : (1 << 25) - 1 - of_magnitude;
    return (fine + (1 << 9)) >> 10;
  };
}

// tanh x = 2 logistic(2 x) - 1, with 23 fractional bits until it is rounded to 15.
Curve Tanh16(float from) {
  return [position = TablePosition(from, -11)](int32_t x) {
    const int64_t at = position(x);
    const int32_t of_magnitude = TabulatedLogistic(std::abs(at), 8, UINT16_MAX << 8) - (1 << 23);
    return RoundingShift(at >= 0 ? of_magnitude : -of_magnitude, 8);
  };
}

}  // namespace

Step PrepareActivation(const Operation& operation) {
  if (!operation.Bits() || operation.op.inputs.size() != 1) return {};
  const bool wide = operation.Bits() == 16;
  const float from = operation.InputEncoding().scale;
  const float to = operation.ResultEncoding().scale;
  switch (operation.op.code) {
    case Op::ABS:
      return LookUp(operation, Absolute(from, to));
    case Op::RELU:
      return LookUp(operation, TwoSlopes(from, to, 0));
    case Op::RELU6:
      return LookUp(operation, TwoSlopes(from, to, 0), Fused::RELU6);
    case Op::LEAKY_RELU:
      return LookUp(operation, TwoSlopes(from, to, operation.op.Get<schema::LeakyReluT>().alpha));
    case Op::RSQRT:
      return LookUp(operation, InverseRoot(from, to));
    case Op::LOGISTIC:
      return LookUp(operation, wide ? Logistic16(from) : Sigmoid8(from, FixedLogistic, 8));
    case Op::TANH:
      return LookUp(operation, wide ? Tanh16(from) : Sigmoid8(from, FixedTanh, 7));
    default:
      break;
  }
  if (wide) return {};
  switch (operation.op.code) {
    case Op::ELU:
      return LookUp(operation, ExponentialLinear(from, to));
    case Op::HARD_SWISH:
      return LookUp(operation, HardSwish(from, to));
    default:
      return {};
  }
}

}  // namespace quantplan::tflite::exact
