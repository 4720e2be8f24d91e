// tests/tflite/operators.py holds every operator to LiteRT. These need nothing but the build.
#include <algorithm>
#include <cmath>

#include <flatbuffers/flexbuffers.h>

#include "src/base/files.h"
#include "src/formats/onnx/onnx.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"
#include "tests/tflite/network.h"

namespace quantplan::tflite {
namespace {

Tensor Run(Network& net, int output) {
  return RunModel(Read(net.Finish(output)), net.Sample()).at("y");
}

float& At(const Tensor& image, int64_t n, int64_t y, int64_t x, int64_t c) {
  const Shape& shape = image.shape();
  return image.floats()[((n * shape[1] + y) * shape[2] + x) * shape[3] + c];
}

// Calls use(y, x, channel) for each element of an image.
template <typename Use>
void ForEach(const Shape& shape, Use use) {
  for (int64_t i = 0; i < shape[1] * shape[2] * shape[3]; ++i)
    use(i / shape[3] / shape[2], i / shape[3] % shape[2], i % shape[3]);
}

TEST_CASE("a TFLite convolution reads NHWC, and puts the odd padding last") {
  Network net({1, 6, 5, 2});
  const int y = net.Conv("y", net.input, 3, 3, 2);
  net.Options<schema::ConvT>().fused = Fused::RELU6;

  const Tensor x = net.Sample().at("x");
  const Tensor expected(Type::kFloat, {1, 3, 3, 3});
  ForEach(expected.shape(), [&](int64_t row, int64_t column, int64_t o) {
    float sum = net["y.b"].data.floats()[o];
    ForEach(net["y.w"].data.shape(), [&](int64_t i, int64_t j, int64_t c) {
      const int64_t from_row = 2 * row + i, from_column = 2 * column + j - 1;
      if (from_row < 6 && from_column >= 0 && from_column < 5)
        sum += At(x, 0, from_row, from_column, c) * At(net["y.w"].data, o, i, j, c);
    });
    At(expected, 0, row, column, o) = std::clamp(sum, 0.0F, 6.0F);
  });
  CHECK(LargestDifference(Run(net, y), expected) < 1e-5);
}

TEST_CASE("MediaPipe's transposed convolution spreads each pixel and adds its bias") {
  Network net({1, 3, 2, 2});
  const Tensor weights = RandomTensor({3, 2, 2, 2}), bias = RandomTensor({3}, 1);
  const int y =
      net.Add(Op::CUSTOM, "y", {net.input, net.Constant("w", weights), net.Constant("b", bias)},
              {1, 6, 4, 3});
  net.graph().operators[0].custom_name = "Convolution2DTransposeBias";
  net.graph().operators[0].custom_options = {1, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0};

  const Tensor x = net.Sample().at("x");
  const Tensor expected(Type::kFloat, {1, 6, 4, 3});
  ForEach(expected.shape(), [&](int64_t row, int64_t column, int64_t o) {
    float& sum = At(expected, 0, row, column, o) = bias.floats()[o];
    for (const int c : {0, 1})
      sum += At(x, 0, row / 2, column / 2, c) * At(weights, o, row % 2, column % 2, c);
  });
  CHECK(LargestDifference(Run(net, y), expected) < 1e-5);
}

TEST_CASE("a stretch of TFLite convolutions is transposed only at its ends") {
  Network net({1, 4, 4, 2});
  const int a = net.Conv("a", net.input, 2);
  const int gain = net.Constant("gain", RandomTensor({2}));
  const int scaled = net.Add(Op::MUL, "scaled", {net.Add(Op::HARD_SWISH, "swish", {a}), gain});
  const Model model = Read(net.Finish(net.Conv("y", net.Concat("joined", scaled, a), 5)));

  CHECK(std::ranges::count(model.graph.nodes(), "Transpose", &Node::op) == 2);
  CHECK(model.inputs[0].shape == Shape{1, 4, 4, 2});
  CHECK(RunModel(model, net.Sample()).at("y").shape() == Shape{1, 4, 4, 5});
}

TEST_CASE("float16 and hybrid TFLite weights are read as the numbers they stand for") {
  const auto result = [](auto make_weights) {
    Network net({1, 2});
    const int weights = make_weights(net);
    return Run(net, net.Add(Op::FULLY_CONNECTED, "y", {net.input, weights}, {1, 2}));
  };
  const Tensor real = FloatTensor({2, 2}, {0.5, -1.5, 4, 14});
  const Tensor expected = result([&](Network& net) { return net.Constant("w", real); });

  CHECK(LargestDifference(expected, result([&](Network& net) {
                            return net.Add(Op::DEQUANTIZE, "wide",
                                           {net.Constant("w", real.Cast(Type::kFloat16))});
                          })) == 0);
  for (const Type type : {Type::kInt8, Type::kInt4}) {
    CHECK(LargestDifference(
              expected, result([&](Network& net) {
                const int w =
                    net.Constant("w", Tensor::Integers(type, {2, 2}, std::vector{1, -3, 2, 7}));
                (net["w"].quantization = std::make_unique<schema::QuantizationT>())->scales = {0.5,
                                                                                               2};
                return w;
              })) == 0);
  }
}

TEST_CASE("a TFLite LSTM clips its cell") {
  constexpr float kClip = 0.3F;
  Network net({1, 5, 1});
  const auto scalar = [&](float value, const Shape& shape) {
    return net.Constant("", FloatTensor(shape, {value}));
  };
  std::vector<int> inputs(20, kAbsent);
  inputs[0] = net.input;
  const std::vector<float> w = {0.5, -0.4, 2, 0.3}, r = {0.1, 0.7, -0.6, 0.9}, b = {1, 2, 0.5, 0};
  for (int gate = 0; gate < 4; ++gate) {
    inputs[1 + gate] = scalar(w[gate], {1, 1});
    inputs[5 + gate] = scalar(r[gate], {1, 1});
    inputs[12 + gate] = scalar(b[gate], {1});
  }
  for (const int state : {18, 19}) {
    inputs[state] = AddLike(net.graph(), inputs[1], "state");
    net.graph().tensors.back().is_state = true;
  }
  const int y = net.Add(Op::UNIDIRECTIONAL_SEQUENCE_LSTM, "y", inputs);
  net.Options<schema::SequenceLstmT>().fused = Fused::TANH;
  net.Options<schema::SequenceLstmT>().cell_clip = kClip;

  const Tensor expected = net.Sample().at("x");
  float hidden = 0, cell = 0;
  for (float& x : expected.floats()) {
    const auto sum = [&](int gate) { return w[gate] * x + r[gate] * hidden + b[gate]; };
    const auto open = [&](int gate) { return 1 / (1 + std::exp(-sum(gate))); };
    cell = std::clamp(open(1) * cell + open(0) * std::tanh(sum(2)), -kClip, kClip);
    x = hidden = open(3) * std::tanh(cell);
  }
  CHECK(LargestDifference(Run(net, y), expected) < 1e-5);
}

TEST_CASE("the example's TFLite file computes what its ONNX file does") {
  const Tensors feed = {{"image", RandomTensor({1, 1, 28, 28}, 0, 20)}};
  const Tensors onnx = RunModel(ReadOnnx(ReadFile(ExamplePath("model.onnx"))), feed);
  const Tensors tflite = RunModel(Read(ReadFile(ExamplePath("model.tflite"))), feed);
  CHECK(LargestDifference(onnx.at("probabilities"), tflite.at("probabilities")) < 1e-4);
}

TEST_CASE("TFLite operators that cannot run are all named") {
  Network net({1, 4});
  const int y = net.Add(Op::CUSTOM, "y", {net.Add(Op::SKIP_GRAM, "grams", {net.input})});
  net.graph().operators[1].custom_name = "FlexErf";
  CHECK_REJECTS(Read(net.Finish(y)), "uses SKIP_GRAM, the custom operator 'FlexErf'");
}

TEST_CASE("a detector's options are checked before they size anything") {
  Network net({1, 6, 4});
  const int y = net.Add(Op::CUSTOM, "y", {net.input, net.input, net.input});
  Operator& op = net.graph().operators[0];
  op.custom_name = "TFLite_Detection_PostProcess";
  op.custom_options = {200, 200, 200};
  CHECK_REJECTS(Read(net.Finish(y)), "options of TFLite_Detection_PostProcess are missing or dam");

  flexbuffers::Builder options;
  options.Map([&] {
    options.Int("num_classes", 3);
    options.Int("max_detections", 1 << 30);
  });
  options.Finish();
  op.custom_options = options.GetBuffer();
  CHECK_REJECTS(Read(net.Finish(y)), "is 1073741824, and must be from 1 to 65536");
}

TEST_CASE("a TFLite graph that calls itself, or none, is refused") {
  Network net({1, 4});
  const int y = net.Add(Op::WHILE, "y", {net.input});
  net.Options<schema::WhileT>().condition_graph = 1;
  CHECK_REJECTS(Read(net.Finish(y)), "a WHILE runs graph 1 of 1");

  net.file.graphs.push_back(Subgraph(net.graph()));
  CHECK_REJECTS(Read(net.Finish(y)), "call each other too deeply");
}

TEST_CASE("a quantized TFLite file is recognised") {
  Network net({1, 4});
  const int y = net.Dense("y", net.Add(Op::QUANTIZE, "q", {net.input}), 2);
  net["q"].type = Element::INT8;
  (net["q"].quantization = std::make_unique<schema::QuantizationT>())->scales = {0.5};
  CHECK_REJECTS(Read(net.Finish(y)), "already quantized (its activation 'q' is int8)");
}

}  // namespace
}  // namespace quantplan::tflite
