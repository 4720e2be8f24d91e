// Writes the operators that a runtime lacks with others that it has:
//
//   16-bit HARD_SWISH                           ->  MUL, ADD, MUL
//   EXP and GELU in TFLite Micro                ->  CAST, ADD, GATHER from a table of 256 results
//   16-bit FULLY_CONNECTED with several scales  ->  RESHAPE, CONV_2D, RESHAPE, for CMSIS-NN
//   8-bit SOFTMAX of long rows in TFLite Micro  ->  QUANTIZE, a 16-bit SOFTMAX, QUANTIZE
#include <cmath>
#include <numbers>
#include <utility>

#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/encoding.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

// It is x * clamp(x / 6 + 1/2, 0, 1), where a fused RELU clamps at 0 and the end of the grid at 1.
void SpellOutHardSwish(const Operator& op, Subgraph& graph) {
  const int x = op.inputs[0];
  const auto number = [&](float value) {
    const int t = AddConstant(graph, graph.tensors[x].name + "/gate",
                              Tensor::Integers(Type::kInt16, {}, std::vector{1 << 14}));
    SetScales(graph.tensors[t], {value / (1 << 14)});
    return t;
  };
  const int sixth = AddLike(graph, x, "/sixth");
  const int gate = AddLike(graph, x, "/gate");
  Encode(graph.tensors[sixth], {16, EncodingOf(graph.tensors[x]).scale / 6});
  Encode(graph.tensors[gate], kUnitRange);
  graph.operators.push_back(MakeOperator(Op::MUL, {x, number(1.0F / 6)}, sixth));
  graph.operators.push_back(MakeOperator(Op::ADD, {sixth, number(0.5)}, gate));
  auto& sum = graph.operators.back().Edit<schema::AddT>();
  sum.fused = Fused::RELU;
  sum.power_of_two_int16 = false;
  graph.operators.push_back(MakeOperator(Op::MUL, {x, gate}, op.outputs[0]));
}

double TabulatedValue(const Operator& op, double x) {
  if (op.code == Op::EXP) return std::exp(x);
  if (!op.Get<schema::GeluT>().approximate) return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / 2 * (1 + std::tanh(inner));
}

// GATHER takes int32 indices from 0, so the int8 input is cast and shifted.
void SpellOutTable(const Operator& op, Subgraph& graph) {
  const Quantizer from = EncodingOf(graph.tensors[op.inputs[0]]).quantizer();
  const Encoding to = EncodingOf(graph.tensors[op.outputs[0]]);
  std::vector<int32_t> results;
  for (int code = INT8_MIN; code <= INT8_MAX; ++code) {
    const double value = TabulatedValue(op, from.Dequantize(code));
    results.push_back(to.quantizer().Quantize(static_cast<float>(std::min(value, 1e30))));
  }
  const std::string name = graph.tensors[op.outputs[0]].name;
  const int table = AddConstant(graph, name + "/table",
                                Tensor::Integers(Type::kInt8, {std::ssize(results)}, results));
  Encode(graph.tensors[table], to);
  const auto indices = [&](const std::string& suffix) {
    const int t = AddLike(graph, op.inputs[0], suffix);
    graph.tensors[t].quantization.reset();
    graph.tensors[t].type = Element::INT32;
    return t;
  };
  const int codes = indices("/int32");
  const int rows = indices("/rows");
  const int shift = AddConstant(graph, name + "/shift", Int32s({-INT8_MIN}).Reshaped({}));
  graph.operators.push_back(MakeOperator(Op::CAST, {op.inputs[0]}, codes));
  graph.operators.push_back(MakeOperator(Op::ADD, {codes, shift}, rows));
  graph.operators.push_back(MakeOperator(Op::GATHER, {table, rows}, op.outputs[0]));
  graph.operators.back().Edit<schema::GatherT>();
}

void AppendReshape(int from, int to, Subgraph& graph) {
  const Variable result = graph.tensors[to];
  const int shape = AddConstant(graph, result.name + "/shape", Int32s(result.shape));
  graph.operators.push_back(MakeOperator(Op::RESHAPE, {from, shape}, to));
}

// The rows become the pixels of an image, under a 1 x 1 window.
void SpellOutDenseLayer(const Operator& op, Subgraph& graph) {
  const Tensor matrix = graph.tensors[op.inputs[1]].data;
  const auto channels = static_cast<int>(matrix.shape()[0]);
  const auto depth = static_cast<int>(matrix.shape()[1]);
  const auto rows = static_cast<int>(ElementCount(graph.tensors[op.inputs[0]].Sizes()) / depth);
  const auto as_image = [&](int t, const std::vector<int>& shape) {
    const int image = AddLike(graph, t, "/image");
    graph.tensors[image].shape = shape;
    return image;
  };
  const int input = as_image(op.inputs[0], {1, 1, rows, depth});
  const int weights = as_image(op.inputs[1], {channels, 1, 1, depth});
  const int output = as_image(op.outputs[0], {1, 1, rows, channels});
  graph.tensors[weights].data = matrix.Reshaped({channels, 1, 1, depth});
  AppendReshape(op.inputs[0], input, graph);
  graph.operators.push_back(MakeOperator(Op::CONV_2D, {input, weights, op.inputs[2]}, output));
  auto& window = graph.operators.back().Edit<schema::ConvT>();
  window.padding = schema::Padding::VALID;
  window.stride_h = 1;
  window.stride_w = 1;
  window.fused = op.Get<schema::FullyConnectedT>().fused;
  AppendReshape(output, op.outputs[0], graph);
}

// The 8-bit kernel aborts if a row's sum of exp(x - max) reaches this, as a flat row that long
// does.
constexpr int kLongSoftmaxRow = 512;

void WidenSoftmax(Operator op, Subgraph& graph) {
  const int narrow_input = op.inputs[0];
  const int narrow_output = op.outputs[0];
  op.inputs[0] = AddLike(graph, narrow_input, "/int16");
  op.outputs[0] = AddLike(graph, narrow_output, "/int16");
  Encode(graph.tensors[op.inputs[0]], EncodingOf(graph.tensors[narrow_input]).At(16));
  Encode(graph.tensors[op.outputs[0]], kUnitRange);
  graph.operators.push_back(MakeOperator(Op::QUANTIZE, {narrow_input}, op.inputs[0]));
  graph.operators.push_back(op);
  graph.operators.push_back(MakeOperator(Op::QUANTIZE, op.outputs, narrow_output));
}

bool HasLongRows(const Variable& tensor) {
  return !tensor.shape.empty() && tensor.shape.back() >= kLongSoftmaxRow;
}

}  // namespace

void SpellOutMissingKernels(Subgraph& graph, Runtime runtime) {
  for (Operator& op : std::exchange(graph.operators, {})) {
    const Kernel* kernel = FindKernel(op.code);
    const int bits = EncodingOf(graph.tensors[op.outputs[0]]).bits;
    if (bits == 16 && op.code == Op::HARD_SWISH) {
      SpellOutHardSwish(op, graph);
    } else if (bits == 8 && kernel && kernel->IsTabulatedIn(runtime)) {
      SpellOutTable(op, graph);
    } else if (bits == 16 && op.code == Op::FULLY_CONNECTED && runtime == Runtime::kMicro &&
               graph.tensors[op.inputs[1]].quantization->scales.size() > 1) {
      SpellOutDenseLayer(op, graph);
    } else if (bits == 8 && op.code == Op::SOFTMAX && runtime == Runtime::kMicro &&
               HasLongRows(graph.tensors[op.outputs[0]])) {
      WidenSoftmax(op, graph);
    } else {
      graph.operators.push_back(std::move(op));
    }
  }
}

}  // namespace quantplan::tflite
