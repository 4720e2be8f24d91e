#include <algorithm>

#include "src/formats/tflite/passes.h"
#include "src/passes/analyze.h"
#include "tests/support/checks.h"
#include "tests/tflite/network.h"

namespace quantplan::tflite {
namespace {

const Activation& Find(const Analysis& analysis, const std::string& name) {
  return analysis.structure.activations[IndexActivations(analysis.structure).at(name)];
}

const Grid& GridOf(const Analysis& analysis, const std::string& name) {
  return analysis.structure.grids.at(Find(analysis, name).grid);
}

std::string Operators(const Analysis& analysis) {
  return OperatorsOf(analysis.blueprint->file.graphs[0]);
}

int64_t PeakBytes(const Structure& structure) {
  int64_t peak = 0;
  for (const std::vector<int>& live : structure.live) {
    int64_t bytes = 0;
    for (const int a : live)
      bytes += structure.activations[a].elements * (structure.activations[a].grid == kNone ? 4 : 1);
    peak = std::max(peak, bytes);
  }
  return peak;
}

TEST_CASE("a final TFLite softmax is float, unless the output is to be integer") {
  Network net({1, 4});
  const int y = net.Softmax("y", net.Dense("logits", net.input, 3));

  const Analysis floats = net.Analyzed(y);
  CHECK(Operators(floats) == "QUANTIZE FULLY_CONNECTED DEQUANTIZE SOFTMAX");
  CHECK(Find(floats, "x").grid == kNone);
  CHECK(Find(floats, "y").grid == kNone);
  CHECK(GridOf(floats, "logits").signed_storage);

  const Analysis integers = net.Analyzed(y, kIntegerIo);
  CHECK(Operators(integers) == "FULLY_CONNECTED SOFTMAX");
  CHECK(GridOf(integers, "y").fixed == "Softmax");
  CHECK(GridOf(integers, "x").fixed.empty());
}

TEST_CASE("a TFLite operator with no integer kernel stays float, and says why") {
  Network net({1, 4, 4, 2});
  const int wave = net.Add(Op::SIN, "wave", {net.Conv("a", net.input, 2)});
  const Analysis analysis = net.Analyzed(net.Conv("y", wave, 2), kIntegerIo);

  CHECK(Operators(analysis) == "CONV_2D DEQUANTIZE SIN QUANTIZE CONV_2D");
  CHECK(Find(analysis, "wave").grid == kNone);
  CHECK(Find(analysis, "wave").why ==
        "its SIN has no integer kernel; its quantized copy is wave/quantized");
}

TEST_CASE("a TFLite concatenation puts its operands on its own grid") {
  Network net({1, 4, 4, 2});
  const int skip = net.Conv("skip", net.input, 2);
  const int joined = net.Concat("joined", net.Conv("branch", skip, 2), skip);
  const Analysis analysis = net.Analyzed(net.Conv("y", joined, 2), kIntegerIo);

  CHECK(GridOf(analysis, "branch").tensors[0] == "joined");
  // Its other reader keeps the finer grid.
  CHECK(GridOf(analysis, "skip").tensors == Names{"skip"});
  CHECK(GridOf(analysis, "skip/quantized").tensors[0] == "joined");
}

TEST_CASE("a TFLite average pool shares its input's grid, unless it covers everything") {
  for (const int size : {2, 4}) {
    Network net({1, 4, 4, 2});
    const int pooled = net.Add(Op::AVERAGE_POOL_2D, "pooled", {net.Conv("a", net.input, 2)},
                               {1, 4 / size, 4 / size, 2});
    auto& pool = net.Options<schema::PoolT>();
    pool.height = pool.width = pool.stride_h = pool.stride_w = size;
    const Analysis analysis = net.Analyzed(net.Dense("y", pooled, 2));

    CHECK(GridOf(analysis, "pooled").Rounded() ==
          (size == 2 ? Names{"a", "pooled"} : Names{"pooled"}));
  }
}

TEST_CASE("the memory of a TFLite model is that of its own tensors") {
  Network net({1, 8, 8, 4});
  const int y = net.Conv("y", net.Add(Op::RELU, "r", {net.Conv("a", net.input, 1)}), 2);

  // x and r, with nothing for the transposes or for a, since the RELU is fused.
  CHECK(PeakBytes(net.Analyzed(y, kIntegerIo).structure) == 256 + 64);
  // The float input and its quantized copy.
  CHECK(PeakBytes(net.Analyzed(y).structure) == 4 * 256 + 256);
}

TEST_CASE("a constant operand of an integer TFLite kernel has a grid, and is in flash") {
  Network net({1, 4, 4, 2});
  const int gain = net.Constant("gain", RandomTensor({4, 4, 2}));
  const int y = net.Add(Op::MUL, "y", {net.Conv("a", net.input, 2), gain});

  const Analysis analysis = net.Analyzed(y, kIntegerIo);
  CHECK(Find(analysis, "gain/quantized").grid != kNone);
  CHECK(Find(analysis, "gain/quantized").elements == 0);
  CHECK(analysis.structure.other_constant_bytes == 32);

  net["gain"].data.floats()[0] = -1e9;
  CHECK(Operators(net.Analyzed(y, kIntegerIo)) == "CONV_2D DEQUANTIZE MUL QUANTIZE");
}

TEST_CASE("shapes are fixed for TFLite Micro, and stay open for LiteRT") {
  Network net({1, 2, 2, 3});
  net["x"].open_shape = {-1, 2, 2, 3};
  const int a = net.Conv("a", net.input, 3);
  const int shape = net.Add(Op::SHAPE, "shape", {net.input}, {4});
  net["shape"].type = Element::INT32;
  const int y = net.Add(Op::RESHAPE, "y", {a, shape}, {1, 1, 1, 1});

  const Analysis open = net.Analyzed(y, kIntegerIo);
  CHECK(Operators(open) == "CONV_2D SHAPE RESHAPE");
  CHECK(open.model.inputs[0].shape == Shape{-1, 2, 2, 3});

  const Analysis fixed = net.Analyzed(y, kIntegerIo, "tflite-micro");
  const Subgraph& graph = fixed.blueprint->file.graphs[0];
  CHECK(OperatorsOf(graph) == "CONV_2D RESHAPE");
  CHECK(graph.tensors[graph.outputs[0]].Sizes() == Shape{1, 2, 2, 3});
}

TEST_CASE("the grid before a TFLite HARD_SWISH stops where the function is flat") {
  Network net({1, 4, 4, 2});
  const int a = net.Conv("a", net.input, 2);
  net["a.b"].data = FloatTensor({2}, {-50, 1});
  const Analysis analysis = net.Analyzed(net.Add(Op::HARD_SWISH, "y", {a}), kIntegerIo);

  const Tensors values = RunModel(Extract(analysis.model, {}, {"a", "y"}), net.Sample());
  CHECK(std::ranges::min(values.at("a").floats()) == doctest::Approx(-3).epsilon(0.05));
  CHECK(values.at("y").floats()[0] == 0);
}

TEST_CASE("TFLite layers that share weights and a bias get a bias each") {
  Network net({1, 4, 4, 2});
  const int a = net.Conv("a", net.input, 2);
  const int y = net.Conv("y", a, 2);
  net.graph().operators[1].inputs = {a, a - 2, a - 1};
  const Structure structure = net.Analyzed(y).structure;

  REQUIRE(structure.weights.size() == 1);
  CHECK(structure.weights[0].layers == std::vector{0, 1});
  CHECK(structure.layers[0].bias != structure.layers[1].bias);
}

}  // namespace
}  // namespace quantplan::tflite
