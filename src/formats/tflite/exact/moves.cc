// Operators that only move codes. Each is run once in float on the elements' serial numbers, which
// shows where every element of its results comes from. Padding comes out as number 0, which is
// given to the zero point.
#include <numeric>

#include "src/formats/tflite/exact/lowered.h"

namespace quantplan::tflite::exact {
namespace {

constexpr int64_t kMostExactFloat = 1 << 24;

// The tensors whose values the operator moves. Empty if it is not a move.
std::vector<int> MovedTensors(const Operator& op) {
  switch (op.code) {
    case Op::CONCATENATION:
      if (op.Get<schema::ConcatT>().fused != Fused::NONE) return {};
      return op.inputs;
    case Op::PACK:
      return op.inputs;
    case Op::PADV2:
      return {op.Input(0), op.Input(2)};
    case Op::SPLIT:
      return {op.Input(1)};
    case Op::BATCH_TO_SPACE_ND:
    case Op::BROADCAST_TO:
    case Op::DEPTH_TO_SPACE:
    case Op::GATHER:
    case Op::GATHER_ND:
    case Op::MIRROR_PAD:
    case Op::PAD:
    case Op::REVERSE_V2:
    case Op::SLICE:
    case Op::SPACE_TO_BATCH_ND:
    case Op::SPACE_TO_DEPTH:
    case Op::SPLIT_V:
    case Op::STRIDED_SLICE:
    case Op::TILE:
    case Op::TRANSPOSE:
    case Op::UNPACK:
      return {op.Input(0)};
    default:
      return {};
  }
}

// Whether the places are the same in every run, can be numbered in floats, and all hold one type.
bool HasFixedSources(const Operation& operation, const std::vector<int>& moved) {
  const auto is_like_result = [&](int t) {
    return t != kAbsent && IsQuantized(operation.graph.tensors[t]) &&
           operation.graph.tensors[t].type == operation.Result().type &&
           !operation.graph.tensors[t].is_state;
  };
  const auto is_settled = [&](int t) {
    return t == kAbsent || operation.constants[t].defined() || std::ranges::count(moved, t) > 0;
  };
  if (moved.empty() || BitsOf(TypeOf(operation.Result().type)) > 16 ||
      !std::ranges::all_of(moved, is_like_result) ||
      !std::ranges::all_of(operation.op.outputs, is_like_result) ||
      !std::ranges::all_of(operation.op.inputs, is_settled)) {
    return false;
  }
  int64_t elements = 0;
  for (const int t : moved) elements += ElementCount(StoredShape(operation.graph.tensors[t]));
  return elements < kMostExactFloat;
}

// For each result, the serial number of each of its elements.
std::vector<Tensor> TraceSources(const Operation& operation, const FloatOperator& in_float) {
  std::vector<Tensor> numbered;
  int64_t next = 1;
  for (const int t : in_float.inputs()) {
    const Tensor numbers(Type::kFloat, StoredShape(operation.graph.tensors[t]));
    const std::span<float> values = numbers.floats();
    std::iota(values.begin(), values.end(), static_cast<float>(next));
    next += numbers.size();
    numbered.push_back(numbers);
  }
  std::vector<Tensor> sources = in_float.Run(numbered);
  for (Tensor& numbers : sources) numbers = numbers.Cast(Type::kInt32);
  return sources;
}

// As in TFLite Micro, codes are copied whatever their scales are.
Step Rearrange(const Operation& operation, const std::vector<int>& moved) {
  const int32_t zero_point = operation.ResultEncoding().zero_point;
  const FloatOperator in_float(operation, moved);
  return [zero_point, sources = TraceSources(operation, in_float), inputs = in_float.inputs(),
          outputs = operation.op.outputs](std::vector<Tensor>& values) {
    const Type type = values[inputs[0]].type();
    WithCodeType(values[inputs[0]], [&]<typename T>(T) {
      std::vector<T> codes = {static_cast<T>(zero_point)};
      for (const int t : inputs) {
        const std::span<T> operand = values[t].As<T>();
        codes.insert(codes.end(), operand.begin(), operand.end());
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Tensor result(type, sources[i].shape());
        std::ranges::transform(sources[i].As<int32_t>(), result.As<T>().begin(),
                               [from = codes.data()](int32_t number) { return from[number]; });
        values[outputs[i]] = result;
      }
    });
  };
}

// The result shares the input's elements.
Step Relabel(const Operation& operation) {
  const Operator& op = operation.op;
  const Shape shape = StoredShape(operation.Result());
  operation.RequireResultType(0);
  operation.Require(op.outputs.size() == 1 &&
                        ElementCount(shape) == ElementCount(StoredShape(operation.Input(0))),
                    "its input and its result differ in size");
  return [shape, x = op.inputs[0], y = op.outputs[0]](std::vector<Tensor>& values) {
    values[y] = values[x].Reshaped(shape);
  };
}

}  // namespace

Step PrepareMove(const Operation& operation) {
  const Op code = operation.op.code;
  if (code == Op::RESHAPE || code == Op::SQUEEZE || code == Op::EXPAND_DIMS)
    return Relabel(operation);
  const std::vector<int> moved = MovedTensors(operation.op);
  if (!HasFixedSources(operation, moved)) return {};
  return Rearrange(operation, moved);
}

}  // namespace quantplan::tflite::exact
