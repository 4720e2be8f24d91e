// Float operators that ONNX Runtime rounds differently, mostly because TFLite Micro calls the C
// library. A last bit that differs can change the code that a later QUANTIZE gives.
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

// TFLite's cut-offs: above the first the result rounds to 1, and below the second it is nearly e^x.
float FloatLogistic(float x) {
  if (x > 16.619047F) return 1;
  if (x < -9) return std::exp(x);
  return 1 / (1 + std::exp(-x));
}

using FloatFunction = float (*)(float);

FloatFunction FunctionOf(Op code) {
  switch (code) {
    case Op::COS:
      return [](float x) { return std::cos(x); };
    case Op::ELU:
      return [](float x) { return x < 0 ? std::expm1(x) : x; };
    case Op::EXP:
      return [](float x) { return std::exp(x); };
    case Op::HARD_SWISH:
      return [](float x) { return x * std::clamp(x + 3, 0.0F, 6.0F) / 6; };
    case Op::LOG:
      return [](float x) { return std::log(x); };
    case Op::LOGISTIC:
      return FloatLogistic;
    case Op::RSQRT:
      return [](float x) { return 1 / std::sqrt(x); };
    case Op::SIN:
      return [](float x) { return std::sin(x); };
    case Op::SQRT:
      return [](float x) { return std::sqrt(x); };
    case Op::TANH:
      return [](float x) { return std::tanh(x); };
    default:
      return nullptr;
  }
}

void FloatSoftmax(std::span<float> row, float beta) {
  const float largest = std::ranges::max(row);
  float sum = 0;
  for (float& x : row) {
    x = std::exp((x - largest) * beta);
    sum += x;
  }
  for (float& x : row) x /= sum;
}

void FloatLogSoftmax(std::span<float> row) {
  const float largest = std::ranges::max(row);
  float sum = 0;
  for (const float x : row) sum += std::exp(x - largest);
  const float log_sum = std::log(sum);
  for (float& x : row) x = x - largest - log_sum;
}

void FloatNormalizeLength(std::span<float> row) {
  float squares = 0;
  for (const float x : row) squares += Unfused(x * x);
  const float length = std::max(std::sqrt(squares), 1e-6F);
  for (float& x : row) x /= length;
}

// What the operator does to each row of the last axis, in place. Empty if it is none of these.
std::function<void(std::span<float>)> RowFunctionOf(const Operator& op) {
  if (op.code == Op::LOG_SOFTMAX) return FloatLogSoftmax;
  if (op.code == Op::L2_NORMALIZATION) return FloatNormalizeLength;
  if (op.code == Op::SOFTMAX) {
    const float beta = op.Get<schema::SoftmaxT>().beta;
    return [beta](std::span<float> row) { FloatSoftmax(row, beta); };
  }
  const FloatFunction function = FunctionOf(op.code);
  if (!function) return {};
  return [function](std::span<float> row) { std::ranges::transform(row, row.begin(), function); };
}

}  // namespace

Step PrepareFloatFunction(const Operation& operation) {
  const auto function = RowFunctionOf(operation.op);
  if (!function || !operation.Result().is_float() || !operation.Input(0).is_float()) return {};
  operation.RequireResultShape(StoredShape(operation.Input(0)));
  return operation.Unary([function](const Tensor& x, const Tensor& y) {
    const std::span<float> values = y.floats();
    std::ranges::copy(x.floats(), values.begin());
    const size_t depth = x.rank() > 0 ? x.shape().back() : 1;
    for (size_t first = 0; first < values.size(); first += depth)
      function(values.subspan(first, depth));
  });
}

}  // namespace quantplan::tflite::exact
