// SOFTMAX, LOG_SOFTMAX and L2_NORMALIZATION of quantized tensors, along the last axis. Their
// results have fixed scales, so the stored ones are not read.
#include <array>
#include <bit>

#include "src/formats/tflite/exact/approximations.h"
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

// normalize(row) turns a row of the input into one of the result, both in steps from zero.
Step ByRows(const Operation& operation, const std::function<void(std::span<int32_t>)>& normalize) {
  operation.RequireResultShape(StoredShape(operation.Input(0)));
  operation.Require(operation.Input(0).rank() > 0, "its input is a scalar");
  const Encoding from = operation.InputEncoding();
  const Encoding to = operation.ResultEncoding();
  return operation.Unary([=](const Tensor& x, const Tensor& y) {
    const Tensor widened = x.Cast(Type::kInt32);
    const std::span<int32_t> values = widened.As<int32_t>();
    for (int32_t& value : values) value -= from.zero_point;
    const size_t depth = x.shape().back();
    for (size_t first = 0; first < values.size(); first += depth)
      normalize(values.subspan(first, depth));
    for (int32_t& value : values) value = to.Code(value);
    StoreCodes(values, y, 0);
  });
}

// The exponentials of 8-bit logits, by how many steps a logit is below the largest in its row.
struct Exponentials {
  explicit Exponentials(double scale) : to_q5(QuantizeMultiplier(std::ldexp(scale, 26))) {
    // A logit that might not fit in Q5 counts for nothing.
    farthest = static_cast<int32_t>(std::min(255.0, std::ldexp(31.0, 26 - to_q5.shift)));
    for (int32_t below = 0; below <= farthest; ++below)
      table[below] = ExpOfNegative(to_q5.Times(-below), 5);
  }

  // In Q12. It saturates where TFLite's would overflow.
  [[nodiscard]] int32_t Sum(std::span<const int32_t> row, int32_t largest) const {
    int64_t sum = 0;
    for (const int32_t x : row) sum += RoundingShift(table[largest - x], 12);
    return static_cast<int32_t>(std::min<int64_t>(sum, INT32_MAX));
  }

  Multiplier to_q5;
  int32_t farthest;
  std::array<int32_t, 256> table{};  // In Q0.
};

// The sum is written as 2^e (1 + f), and each exponential is multiplied by 1 / (1 + f).
Step Softmax8(const Operation& operation, double scale) {
  const int result_bits = BitsOf(TypeOf(operation.Result().type));
  return ByRows(operation, [result_bits, exps = Exponentials(scale)](std::span<int32_t> row) {
    const int32_t largest = std::ranges::max(row);
    const int32_t sum = exps.Sum(row, largest);
    const int zeros = std::countl_zero(static_cast<uint32_t>(sum));
    const int32_t reciprocal = ReciprocalOfOnePlus(sum << zeros & INT32_MAX);
    const int shift = (12 - zeros) + (31 - result_bits);
    for (int32_t& x : row) {
      const int64_t share = HighProduct(reciprocal, exps.table[largest - x]);
      x = static_cast<int32_t>((share + (int64_t{1} << (shift - 1))) >> shift);
    }
  });
}

// The same with tables, whose inputs are codes that span -10 to 0 and 0 to 1.
Step Softmax16(const Operation& operation, double scale) {
  operation.RequireResultType(0);
  const Multiplier to_table = QuantizeMultiplier(scale / (10.0 / 65535));
  return ByRows(operation, [to_table](std::span<int32_t> row) {
    const int32_t largest = std::ranges::max(row);
    int64_t sum = 0;
    for (int32_t& x : row) {
      x = TabulatedExp(WrappingAdd(to_table.Times(x - largest), INT16_MAX));
      sum += x;
    }
    const int e = std::bit_width(static_cast<uint64_t>(sum)) - 1;
    const int64_t half = int64_t{1} << (e - 1);
    const auto f = static_cast<int32_t>((((sum << 16) + half) >> e) - (1 << 16));
    const int64_t reciprocal = TabulatedReciprocalOfOnePlus(f + INT16_MIN);
    for (int32_t& x : row) x = static_cast<int32_t>((x * reciprocal + half) >> e);
  });
}

// The result has 4 fractional bits. It saturates at -16, long before Q5 does.
Step LogSoftmax(const Operation& operation) {
  operation.RequireResultType(0);
  const Exponentials exps(operation.InputEncoding().scale);
  return ByRows(operation, [exps](std::span<int32_t> row) {
    const int32_t largest = std::ranges::max(row);
    const int64_t log_sum = FixedLog(exps.Sum(row, largest));
    for (int32_t& x : row) {
      int64_t logarithm = INT32_MIN;
      if (largest - x <= exps.farthest)
        logarithm = std::max(logarithm, exps.to_q5.Times(x - largest) - log_sum);
      x = RoundingShift(static_cast<int32_t>(logarithm), 26 - 4);
    }
  });
}

// The result has 7 fractional bits.
Step NormalizeLength(const Operation& operation) {
  operation.RequireResultType(0);
  return ByRows(operation, [](std::span<int32_t> row) {
    int32_t squares = 0;
    for (const int32_t x : row) squares = WrappingAdd(squares, x * x);
    Multiplier inverse_length = InverseSqrt(squares);
    inverse_length.shift += 7;
    for (int32_t& x : row) x = inverse_length.Times(x);
  });
}

}  // namespace

Step PrepareNormalization(const Operation& operation) {
  const Op code = operation.op.code;
  const int bits = operation.Bits();
  if (code == Op::LOG_SOFTMAX && bits == 8) return LogSoftmax(operation);
  if (code == Op::L2_NORMALIZATION && bits == 8) return NormalizeLength(operation);
  if (code != Op::SOFTMAX || bits == 0) return {};
  const double scale =
      double{operation.op.Get<schema::SoftmaxT>().beta} * operation.InputEncoding().scale;
  operation.Require(scale > 0, "its beta must be positive");
  return bits == 8 ? Softmax8(operation, scale) : Softmax16(operation, scale);
}

}  // namespace quantplan::tflite::exact
