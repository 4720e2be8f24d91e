// The interpreter against real arithmetic: each result must be within its kernel's rounding error.
#include <doctest/doctest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/exact/approximations.h"
#include "src/formats/tflite/exact/interpreter.h"

namespace quantplan::tflite::exact {
namespace {

using Reals = std::vector<double>;

// A graph of one quantized operator, with random operands.
struct Bench {
  int Declare(Element type, const std::vector<int>& shape, std::vector<float> scales,
              int zero_point = 0) {
    Variable& tensor = graph.tensors.emplace_back();
    tensor.name = std::format("t{}", graph.tensors.size() - 1);
    tensor.type = type;
    tensor.shape = shape;
    tensor.quantization = std::make_unique<schema::QuantizationT>();
    tensor.quantization->zero_points.assign(scales.size(), zero_point);
    tensor.quantization->scales = std::move(scales);
    return static_cast<int>(graph.tensors.size()) - 1;
  }

  // Gives a tensor codes, and notes the real numbers that they stand for.
  Tensor Fill(int t, int low, int high) {
    const Variable& tensor = graph.tensors[t];
    const Shape shape(tensor.shape.begin(), tensor.shape.end());
    const schema::QuantizationT& grid = *tensor.quantization;
    const int64_t run = ElementCount(std::span(shape).subspan(grid.axis + 1));
    std::vector<int32_t> codes(ElementCount(shape));
    for (size_t i = 0; i < codes.size(); ++i) {
      codes[i] = std::uniform_int_distribution(low, high)(random);
      const double scale = grid.scales[i / run % grid.scales.size()];
      reals[t].push_back(scale * static_cast<double>(codes[i] - grid.zero_points[0]));
    }
    return Tensor::Integers(TypeOf(tensor.type), shape, codes);
  }

  // 8-bit activations span `range` and have a zero point. 16-bit ones span twice as much.
  int Activation(const std::vector<int>& shape, float range) {
    if (bits == 8) return Declare(Element::INT8, shape, {range / 256}, -9);
    return Declare(Element::INT16, shape, {range / 32768});
  }

  int Input(const std::vector<int>& shape, float range) {
    graph.inputs.push_back(Activation(shape, range));
    inputs.push_back(Fill(graph.inputs.back(), -Half(), Half() - 1));
    return graph.inputs.back();
  }

  // With a scale for each index of `axis`.
  int Weights(const std::vector<int>& shape, int axis, int weight_bits) {
    const int half = 1 << (weight_bits - 1);
    std::vector<float> scales(shape[axis]);
    for (float& scale : scales) scale = std::uniform_real_distribution(0.5F, 1.0F)(random) / half;
    const int t = Declare(weight_bits == 4 ? Element::INT4 : Element::INT8, shape, scales);
    graph.tensors[t].quantization->axis = axis;
    graph.tensors[t].data = Fill(t, -half, half - 1);
    return t;
  }

  int Bias(int x, int weights) {
    std::vector<float> scales = graph.tensors[weights].quantization->scales;
    for (float& scale : scales) scale *= graph.tensors[x].quantization->scales[0];
    const int channels = static_cast<int>(scales.size());
    const int t = Declare(bits == 8 ? Element::INT32 : Element::INT64, {channels}, scales);
    graph.tensors[t].data = Fill(t, -1000, 1000);
    return t;
  }

  int List(const std::vector<int32_t>& values) {
    return AddConstant(graph, "list", Int32s(values));
  }

  Operator& Add(Op code, const std::vector<int>& operands, int result) {
    graph.outputs = {result};
    return graph.operators.emplace_back(MakeOperator(code, operands, result));
  }

  [[nodiscard]] Ints Codes() const {
    return Interpreter(graph).Run(inputs)[graph.outputs[0]].ToInt64s();
  }

  // The largest distance, in steps, from the expected numbers once they are clamped.
  [[nodiscard]] double Error(const Reals& expected) const {
    const schema::QuantizationT& grid = *graph.tensors[graph.outputs[0]].quantization;
    const Ints codes = Codes();
    REQUIRE(codes.size() == expected.size());
    double error = 0;
    for (size_t i = 0; i < codes.size(); ++i) {
      const double code = expected[i] / grid.scales[0] + static_cast<double>(grid.zero_points[0]);
      error = std::max(error, std::abs(std::clamp<double>(code, -Half(), Half() - 1) - codes[i]));
    }
    return error;
  }

  [[nodiscard]] int Half() const { return 1 << (bits - 1); }

  int bits = 8;
  std::mt19937 random{1};
  Subgraph graph;
  std::vector<Tensor> inputs;
  std::map<int, Reals> reals;
};

// Rounding costs half a step. At 16 bits, a multiplier of 15 bits costs up to one more.
double LayerTolerance(int bits) { return bits == 8 ? 0.55 : 1.5; }

TEST_CASE("a multiplier rounds twice for 32-bit sums and once for 64-bit ones") {
  const Multiplier quarter = QuantizeMultiplier(0.25);
  CHECK(quarter.multiplier == 1 << 30);
  CHECK(quarter.shift == -1);
  // 5/4 becomes 3/2 and then 2. The first rounding takes ties up, and the second away from zero.
  CHECK(quarter.Times(int32_t{5}) == 2);
  CHECK(quarter.Times(int32_t{-5}) == -1);
  CHECK(quarter.Times(int32_t{-6}) == -2);
  CHECK(quarter.Times(int64_t{5}) == 1);
  CHECK(quarter.Times(int64_t{-6}) == -1);

  CHECK(QuantizeMultiplier(1 - 1e-12).multiplier == 1 << 30);
  CHECK(QuantizeMultiplier(1 - 1e-12).shift == 1);
  CHECK(QuantizeMultiplier(std::ldexp(1, -33)).multiplier == 0);
}

TEST_CASE("the fixed-point functions are close to the real ones") {
  const auto q = [](double real, int bits) { return std::lround(std::ldexp(real, 31 - bits)); };
  for (int i = 1; i < 1000; i += 7) {
    CAPTURE(i);
    const double x = i / 64.0;
    CHECK(std::abs(ExpOfNegative(q(-x, 5), 5) - q(std::exp(-x), 0)) < q(1e-6, 0));
    CHECK(std::abs(FixedTanh(q(-x, 4)) - q(std::tanh(-x), 0)) < q(1e-6, 0));
    CHECK(std::abs(FixedLog(q(1 + i * 0.25, 12)) - q(std::log1p(i * 0.25), 5)) < q(1e-6, 5));
    const Multiplier root = InverseSqrt(i * i * 2000);
    CHECK(std::ldexp(root.multiplier, root.shift - 31) * i * std::sqrt(2000) == doctest::Approx(1));
  }
}

TEST_CASE("convolutions match sums over their windows") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Bench bench{.bits = seed % 2 == 0 ? 8 : 16, .random = std::mt19937(seed)};
    const auto draw = [&](int most) {
      return std::uniform_int_distribution(1, most)(bench.random);
    };
    const bool depthwise = seed % 3 == 0;
    const int groups = draw(depthwise ? 20 : 2), depth = depthwise ? 1 : draw(5);
    const int channels = groups * draw(depthwise ? 2 : 20);
    const int size = 7, window = draw(3), stride = draw(2), dilation = draw(2);
    const int outputs = (size + stride - 1) / stride;
    const int padding =
        std::max(0, (outputs - 1) * stride + (window - 1) * dilation + 1 - size) / 2;
    const int x = bench.Input({1, size, size, groups * depth}, 2);
    const int w = depthwise ? bench.Weights({1, window, window, channels}, 3, 4 * draw(2))
                            : bench.Weights({channels, window, window, depth}, 0, 4 * draw(2));
    const int b = bench.Bias(x, w);
    Operator& op = bench.Add(depthwise ? Op::DEPTHWISE_CONV_2D : Op::CONV_2D, {x, w, b},
                             bench.Activation({1, outputs, outputs, channels}, 40));
    const auto configure = [&](auto& options) {
      options.stride_h = options.stride_w = stride;
      options.dilation_h = options.dilation_w = dilation;
    };
    depthwise ? configure(op.Edit<schema::DepthwiseT>()) : configure(op.Edit<schema::ConvT>());

    Reals expected;
    for (int i = 0; i < outputs * outputs * channels; ++i) {
      const int c = i % channels;
      double sum = bench.reals[b][c];
      for (int k = 0; k < window * window * depth; ++k) {
        const int row = i / channels / outputs * stride + k / depth / window * dilation - padding;
        const int column =
            i / channels % outputs * stride + k / depth % window * dilation - padding;
        if (std::min(row, column) < 0 || std::max(row, column) >= size) continue;
        const int from = ((row * size + column) * groups + c / (channels / groups)) * depth;
        sum += bench.reals[x][from + k % depth] *
               bench.reals[w][depthwise ? k * channels + c : c * window * window * depth + k];
      }
      expected.push_back(sum);
    }
    // Sums of 4-bit weights are coarse, so the first of the two roundings counts too.
    CHECK(bench.Error(expected) <= LayerTolerance(bench.bits) + 0.25);
  }
}

TEST_CASE("a transposed convolution spreads each input over a window") {
  for (const int bits : {8, 16}) {
    Bench bench{.bits = bits};
    const int x = bench.Input({1, 1, 4, 1}, 2);
    const int w = bench.Weights({1, 1, 4, 1}, 0, 8);
    const int y = bench.Activation({1, 1, 8, 1}, 4);
    Operator& op = bench.Add(Op::TRANSPOSE_CONV, {bench.List({1, 1, 8, 1}), w, x}, y);
    op.Edit<schema::TransposeConvT>().stride_h = 1;
    op.Edit<schema::TransposeConvT>().stride_w = 2;
    Reals full(10);
    for (int i = 0; i < 16; ++i)
      full[i / 4 * 2 + i % 4] += bench.reals[x][i / 4] * bench.reals[w][i % 4];
    CHECK(bench.Error({full.begin() + 1, full.end() - 1}) <= LayerTolerance(bits));
  }
}

TEST_CASE("a 16-bit dense layer sums past 32 bits") {
  Bench bench{.bits = 16};
  const int x = bench.Input({1, 3001}, 1);
  const int w = bench.Declare(Element::INT8, {1, 3001}, {1.0F / 128});
  bench.inputs[0] = bench.Fill(x, -32768, -32768);
  bench.graph.tensors[w].data = bench.Fill(w, -128, -128);
  bench.Add(Op::FULLY_CONNECTED, {x, w}, bench.Activation({1, 1}, 32768));
  CHECK(bench.Codes() == Ints{3001});
}

TEST_CASE("elementwise operators broadcast and round to the nearest code") {
  const std::map<Op, double (*)(double, double)> functions = {
      {Op::ADD, [](double a, double b) { return a + b; }},
      {Op::SUB, [](double a, double b) { return a - b; }},
      {Op::MUL, [](double a, double b) { return a * b; }},
      {Op::BATCH_MATMUL, [](double a, double b) { return a * b; }},  // Of a column by a row.
      {Op::PRELU, [](double a, double b) { return a < 0 ? a * b : a; }}};
  for (const auto& [code, function] : functions) {
    for (const int bits : {8, 16}) {
      Bench bench{.bits = bits};
      const int a = bench.Input({2, 9, 1}, 3);
      const int b = bench.Input({1, 11}, 1.7F);
      bench.Add(code, {a, b}, bench.Activation({2, 9, 11}, 3.9F));
      Reals expected;
      for (const double u : bench.reals[a]) {
        for (const double v : bench.reals[b]) expected.push_back(function(u, v));
      }
      CAPTURE(bench.graph.operators[0].Name());
      CHECK(bench.Error(expected) <= LayerTolerance(bits));
    }
  }
}

TEST_CASE("activations follow their real functions") {
  struct Case {
    Op code;
    double (*function)(double);
    float range;     // Of an 8-bit result.
    int zero_point;  // Likewise.
  };
  const std::vector<Case> cases = {
      {Op::ABS, [](double x) { return std::abs(x); }, 7, -128},
      {Op::QUANTIZE, [](double x) { return x; }, 7, 3},
      {Op::LOGISTIC, [](double x) { return 1 / (1 + std::exp(-x)); }, 1, -128},
      {Op::TANH, [](double x) { return std::tanh(x); }, 2, 0},
      {Op::HARD_SWISH, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }, 7, -100},
      {Op::GELU, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }, 7, -100}};
  for (const Case& each : cases) {
    for (const int bits : {8, 16}) {
      Bench bench{.bits = bits};
      const int x = bench.Input({2000}, 13);
      int y = bench.Declare(Element::INT8, {2000}, {each.range / 256}, each.zero_point);
      if (bits == 16) y = bench.Activation({2000}, each.range > 2 ? each.range : 1);
      bench.Add(each.code, {x}, y);
      Reals expected;
      for (const double real : bench.reals[x]) expected.push_back(each.function(real));
      CAPTURE(bench.graph.operators[0].Name());
      // The 16-bit tables are interpolated, at positions from a truncated multiplier.
      CHECK(bench.Error(expected) <= (bits == 8 ? 0.76 : 4));
    }
  }
}

TEST_CASE("softmax gives probabilities") {
  for (const int bits : {8, 16}) {
    Bench bench{.bits = bits};
    const int x = bench.Input({1, 10}, 4);
    const int y = bits == 8 ? bench.Declare(Element::INT8, {1, 10}, {1.0F / 256}, -128)
                            : bench.Activation({1, 10}, 1);
    bench.Add(Op::SOFTMAX, {x}, y).Edit<schema::SoftmaxT>().beta = 0.5;
    Reals expected;
    for (const double logit : bench.reals[x]) expected.push_back(std::exp(logit / 2));
    const double sum = std::reduce(expected.begin(), expected.end());
    for (double& p : expected) p /= sum;
    CHECK(bench.Error(expected) <= (bits == 8 ? 0.51 : 2));
  }
}

TEST_CASE("a mean and an average pool of a whole image agree with the real mean") {
  for (const Op code : {Op::MEAN, Op::AVERAGE_POOL_2D}) {
    Bench bench;
    const int x = bench.Input({1, 3, 5, 7}, 2);
    Operator& op = bench.Add(code, {x, bench.List({1, -2})}, bench.Activation({1, 1, 1, 7}, 2));
    op.Edit<schema::PoolT>() = {.stride_w = 5, .stride_h = 3, .width = 5, .height = 3};
    Reals expected(7);
    for (int i = 0; i < 105; ++i) expected[i % 7] += bench.reals[x][i] / 15;
    CHECK(bench.Error(expected) <= 0.625);  // This mean is first rounded to quarters.
  }
}

TEST_CASE("padding is the zero point") {
  Bench bench;
  const int x = bench.Input({2}, 1);
  const int amounts = AddConstant(bench.graph, "amounts", Int32s({1, 2}).Reshaped({1, 2}));
  bench.Add(Op::PAD, {x, amounts}, bench.Activation({5}, 1));
  const Ints codes = bench.inputs[0].ToInt64s();
  CHECK(bench.Codes() == Ints{-9, codes[0], codes[1], -9, -9});
}

TEST_CASE("floats are quantized with ties away from zero, and saturate") {
  Bench bench;
  bench.graph.inputs = {bench.Declare(Element::FLOAT32, {6}, {})};
  bench.inputs = {Tensor::Floats({6}, std::vector{0.5F, -0.5F, 2.5F, 0.49999997F, 1e30F, -1e30F})};
  bench.Add(Op::QUANTIZE, {0}, bench.Declare(Element::INT8, {6}, {1}, 10));
  CHECK(bench.Codes() == Ints{11, 9, 13, 10, 127, -128});
}

TEST_CASE("the interpreter names what it cannot run") {
  Bench bench;
  const int x = bench.Input({4}, 1);
  bench.Add(Op::ADD, {x, x}, bench.Activation({5}, 1));
  CHECK_THROWS_WITH_AS(Interpreter{bench.graph},
                       "cannot run the ADD that writes 't1': its result has the shape [4], but is "
                       "stored with [5]",
                       InputError);
  bench.graph.tensors[1].shape = {4};
  CHECK_THROWS_WITH_AS((void)Interpreter(bench.graph).Run({Tensor(Type::kFloat, {4})}),
                       "the input 't0' must be int8 [4], not float32 [4]", InputError);
  bench.graph.operators[0].code = Op::SKIP_GRAM;
  CHECK_THROWS_WITH_AS(Interpreter{bench.graph},
                       doctest::Contains("uses SKIP_GRAM, which quantplan cannot run"), InputError);
}

}  // namespace
}  // namespace quantplan::tflite::exact
