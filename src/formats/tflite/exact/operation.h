// What the interpreter's kernels are written with. A kernel checks its operator and works out its
// constants once, and returns the Step that computes it.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "src/formats/tflite/exact/fixed_point.h"
#include "src/formats/tflite/file.h"

namespace quantplan::tflite::exact {

// Reads an operator's inputs from a list that is indexed by tensor, and stores its results there.
using Step = std::function<void(std::vector<Tensor>&)>;

// The integer codes from `low` to `high` stand for scale * (code - zero_point).
struct Encoding {
  float scale = 1;
  int32_t zero_point = 0;
  int32_t low = 0;
  int32_t high = 0;

  bool operator==(const Encoding&) const = default;

  // The code that is this many steps from zero, or else the nearest there is.
  [[nodiscard]] int32_t Code(int32_t steps) const {
    const int32_t code = WrappingAdd(steps, zero_point);
    const int32_t raised = code < low ? low : code;
    return raised > high ? high : raised;
  }
  // The nearest code, with ties away from zero. The limit is past every 16-bit code.
  [[nodiscard]] int32_t Quantize(float real) const {
    constexpr float kLimit = 1 << 20;
    const float steps = std::min(kLimit, std::max(-kLimit, real / scale));
    const auto whole = static_cast<int32_t>(steps);
    return Code(whole + static_cast<int32_t>(2 * (steps - static_cast<float>(whole))));
  }
};

// How a window moves along one axis of an image.
struct Slide {
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t positions = 0;
  int64_t padding = 0;  // Before the image.

  [[nodiscard]] int64_t reach() const { return (window - 1) * dilation + 1; }
};

inline Shape StoredShape(const Variable& tensor) {
  return {tensor.shape.begin(), tensor.shape.end()};
}
inline bool IsQuantized(const Variable& tensor) {
  return tensor.quantization && !tensor.quantization->scales.empty();
}

// An operator in its graph. A Step must not refer to it. Its functions throw InputError.
struct Operation {
  const Subgraph& graph;
  const Operator& op;
  const std::vector<Tensor>& constants;  // By tensor.

  void Require(bool condition, std::string_view what) const;

  [[nodiscard]] const Variable& Input(size_t input) const;
  [[nodiscard]] const Variable& Result() const { return graph.tensors[op.outputs[0]]; }
  // Undefined if the input is absent, or is computed when the model runs.
  [[nodiscard]] Tensor Constant(size_t input) const;

  // 8 or 16 if that input and the result are quantized activations, and otherwise 0.
  [[nodiscard]] int Bits(size_t input = 0) const;
  [[nodiscard]] Encoding EncodingOf(const Variable& tensor) const;
  [[nodiscard]] Encoding InputEncoding(size_t input = 0) const { return EncodingOf(Input(input)); }
  // With only the codes that the activation lets through.
  [[nodiscard]] Encoding ResultEncoding(Fused activation = Fused::NONE) const;

  void RequireResultShape(const Shape& shape) const;
  void RequireResultType(size_t input) const;
  // Fills in the positions and the padding.
  [[nodiscard]] Slide Fit(Slide slide, int64_t size, schema::Padding padding) const;

  // The step that calls compute(x, y) with an input, and a result of zeros to fill.
  [[nodiscard]] Step Unary(std::function<void(const Tensor&, const Tensor&)> compute,
                           size_t input = 0) const;
  [[nodiscard]] Step Binary(
      std::function<void(const Tensor&, const Tensor&, const Tensor&)> compute) const;
};

// Calls use(T{}) with the C++ type of a tensor of 8-bit or 16-bit codes.
template <typename Use>
void WithCodeType(const Tensor& codes, Use use) {
  if (codes.type() == Type::kInt16) return use(int16_t{});
  if (codes.type() == Type::kUint8) return use(uint8_t{});
  return use(int8_t{});
}

// to[i] = function(from[i]), vectorised.
template <typename From, typename To, typename Function>
void Map(const From* from, int64_t count, To* to, Function function) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(function(from[i]));
}

// Writes values into a tensor of codes, from the element `first` on.
void StoreCodes(std::span<const int32_t> codes, const Tensor& to, int64_t first);
// Also unpacks 4-bit integers.
Tensor Unpacked(const Tensor& integers, Type type);

// Empty if the two do not broadcast.
std::optional<Shape> BroadcastShape(Shape a, Shape b);
Tensor Broadcast(Tensor x, const Shape& shape);

// The families of kernels. Each returns an empty Step for an operator that is not its own.
Step PrepareActivation(const Operation& operation);
Step PrepareArithmetic(const Operation& operation);
Step PrepareBatchMatMul(const Operation& operation);
Step PrepareConversion(const Operation& operation);
Step PrepareFloatFunction(const Operation& operation);
Step PrepareLayer(const Operation& operation);
Step PrepareMove(const Operation& operation);
Step PrepareNormalization(const Operation& operation);
Step PreparePool(const Operation& operation);
Step PrepareReduction(const Operation& operation);
// Takes any operator that has a lowering, and runs it in float.
Step PrepareLowered(const Operation& operation);

using Conversion = std::function<Tensor(const Tensor&)>;
// Between a quantized tensor's codes and floats.
Conversion Quantizer(const Operation& operation, const Variable& tensor);
Conversion Dequantizer(const Operation& operation, const Variable& tensor);

}  // namespace quantplan::tflite::exact
