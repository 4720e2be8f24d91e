// The Python tests beside this run written files in the real runtimes. These check what is in them.
#include <algorithm>
#include <cmath>

#include "src/export/quantized_graph.h"
#include "tests/support/checks.h"
#include "tests/tflite/network.h"

namespace quantplan::tflite {
namespace {

constexpr float kWeightScale = 0.25;
constexpr float kScale = 0.125;
constexpr int kZeroPoint = -5;

// Writes a plan with made-up scales. `widths` names the weights and grids that do not have 8 bits.
Network Written(const Analysis& analysis, const std::map<std::string, int>& widths = {}) {
  const auto bits = [&](const std::string& name) {
    return widths.contains(name) ? widths.at(name) : 8;
  };
  const auto& [model, trace, structure, warnings, blueprint] = analysis;
  Plan plan;
  Parameters parameters;
  for (const Weight& weight : structure.weights) {
    WeightPlan& planned = plan.weights.emplace_back(TensorPlan{FormatOfWidth(bits(weight.name))});
    if (planned.is_float()) continue;
    planned.scales.assign(weight.channels(), kWeightScale);
    for (const float value : model.constants.at(weight.name).floats())
      parameters.weights[weight.name].push_back(
          static_cast<int32_t>(std::lround(value / kWeightScale)));
  }
  for (const Grid& grid : structure.grids) {
    const int width = bits(grid.tensors[0]);
    plan.grids.push_back({{FormatOfWidth(width)}, {{width}, kScale, width == 8 ? kZeroPoint : 0}});
  }
  for (const Layer& layer : structure.layers) {
    parameters.biases[layer.bias] = model.constants.at(layer.bias);
    plan.biases[layer.bias] = {};
  }
  Network written({});
  written.file = ParseFile(Write(
      *blueprint, PlaceQuantizers(model, structure, plan, parameters, WeightSigns::kAsPlanned)));
  return written;
}

std::vector<int> Versions(const Subgraph& graph) {
  std::vector<int> versions(graph.operators.size());
  std::ranges::transform(graph.operators, versions.begin(), &Operator::version);
  return versions;
}

// The largest difference between a written constant and its source, in its own steps.
double StepsOff(const Variable& written, const Variable& source) {
  const Ints codes = written.data.ToInt64s();
  double worst = 0;
  for (size_t i = 0; const float value : source.data.floats()) {
    const double exact = value / written.quantization->scales[0] +
                         static_cast<double>(written.quantization->zero_points[0]);
    worst = std::max(worst, std::abs(static_cast<double>(codes.at(i++)) - exact));
  }
  return worst;
}

struct TwoLayers {
  Network net{{1, 4, 4, 3}};
  int y = net.Conv("y", net.Conv("a", net.input, 2), 5);
};

TEST_CASE_FIXTURE(TwoLayers, "an 8-bit TFLite file has its weights in their own layout") {
  net.file.metadata = {{"min_runtime_version", "1.5.0"}, {"note", "kept"}};
  Network out = Written(net.Analyzed(y));

  CHECK(OperatorsOf(out.graph()) == "QUANTIZE CONV_2D CONV_2D DEQUANTIZE");
  CHECK(Versions(out.graph()) == std::vector{1, 3, 3, 2});
  CHECK(out["y.w"].type == Element::INT8);
  CHECK(out["y.w"].shape == net["y.w"].shape);
  CHECK(StepsOff(out["y.w"], net["y.w"]) <= 0.5);
  CHECK(out["y.b"].type == Element::INT32);
  CHECK(out["y.b"].quantization->scales == std::vector(5, kScale * kWeightScale));
  CHECK(StepsOff(out["y.b"], net["y.b"]) <= 0.5);
  CHECK(out["a"].quantization->zero_points == Ints{kZeroPoint});

  const Variable& output = out.graph().tensors[out.file.signatures.at(0).outputs.at(0)->tensor];
  CHECK(output.name == "y");
  CHECK(output.is_float());
  CHECK(out.file.metadata.at(0).second.starts_with("2.5.0"));
  CHECK(out.file.metadata.at(1).second == "kept");
}

TEST_CASE_FIXTURE(TwoLayers, "4-bit TFLite weights are packed two to a byte") {
  Network out = Written(net.Analyzed(y, kIntegerIo), {{"y.w", 4}});

  CHECK(Versions(out.graph()) == std::vector{3, 7});
  CHECK(out["x"].type == Element::INT8);
  CHECK(out["y.w"].type == Element::INT4);
  const Tensor wide = Written(net.Analyzed(y))["y.w"].data.Cast(Type::kInt32);
  CHECK(out["y.w"].data.bytes() ==
        Tensor::Integers(Type::kInt4, wide.shape(), wide.As<int32_t>()).bytes());
}

TEST_CASE("a 4-bit dense layer with a scale for each channel asks for a runtime that has it") {
  Network net({1, 4});
  const int y = net.Dense("y", net.input, 3);

  const Network out = Written(net.Analyzed(y), {{"y.w", 4}});

  CHECK(out.file.metadata.at(0).first == "min_runtime_version");
  CHECK(out.file.metadata.at(0).second.starts_with("2.19.0"));
}

TEST_CASE_FIXTURE(TwoLayers, "a TFLite layer beside a 16-bit tensor runs at 16 bits") {
  Network out = Written(net.Analyzed(y, kIntegerIo), {{"a", 16}});

  CHECK(OperatorsOf(out.graph()) == "QUANTIZE CONV_2D CONV_2D QUANTIZE");
  CHECK(Versions(out.graph()) == std::vector{2, 4, 4, 1});
  CHECK(out["x/int16"].quantization->scales[0] == kScale / 128);
  CHECK(out["x/int16"].quantization->zero_points[0] == 0);
  CHECK(out["a.b"].type == Element::INT64);
  CHECK(out["a.b"].quantization->scales[0] == kScale / 128 * kWeightScale);
  CHECK(StepsOff(out["a.b"], net["a.b"]) <= 0.5);
  CHECK(out["y"].type == Element::INT8);
}

TEST_CASE_FIXTURE(TwoLayers, "a TFLite layer beside a float tensor runs in float") {
  SUBCASE("float weights") {
    Network out = Written(net.Analyzed(y, kIntegerIo), {{"a.w", kFloatBits}});
    CHECK(OperatorsOf(out.graph()) == "DEQUANTIZE CONV_2D QUANTIZE CONV_2D");
    CHECK(LargestDifference(out["a.w"].data, net["a.w"].data) == 0);
    CHECK(LargestDifference(out["a.b"].data, net["a.b"].data) == 0);
  }
  SUBCASE("a float output, which needs no conversion") {
    Network out = Written(net.Analyzed(y), {{"y/quantized", kFloatBits}});
    CHECK(OperatorsOf(out.graph()) == "QUANTIZE CONV_2D DEQUANTIZE DEQUANTIZE CONV_2D");
    CHECK(out["y.w"].type == Element::INT8);
    CHECK(out.graph().operators.back().outputs == out.graph().outputs);
  }
}

TEST_CASE_FIXTURE(TwoLayers, "a TFLite kernel's fixed grid is kept, whatever the plan says") {
  const int z = net.Add(
      Op::MUL, "z", {net.Add(Op::LOGISTIC, "gate", {y}), net.Constant("gain", RandomTensor({5}))});
  Network out = Written(net.Analyzed(z, kIntegerIo));

  CHECK(OperatorsOf(out.graph()) == "CONV_2D CONV_2D LOGISTIC QUANTIZE MUL");
  CHECK(out["gate/int8"].quantization->scales[0] == 1.0F / 256);
  CHECK(out["gate/int8"].quantization->zero_points[0] == -128);
  CHECK(StepsOff(out["gain/quantized"], net["gain"]) <= 0.5);
}

TEST_CASE_FIXTURE(TwoLayers, "a 16-bit HARD_SWISH is written with operators that exist") {
  const int z = net.Add(Op::HARD_SWISH, "z", {y});
  Network out =
      Written(net.Analyzed(z, kIntegerIo), {{"x", 16}, {"a", 16}, {"y", 16}, {"z/nchw", 16}});
  CHECK(OperatorsOf(out.graph()) == "CONV_2D CONV_2D MUL ADD MUL");
}

TEST_CASE_FIXTURE(TwoLayers, "a width that TFLite lacks is refused") {
  CHECK_REJECTS(Written(net.Analyzed(y), {{"a", 6}}), "TFLite cannot hold a: its activations");
  CHECK_REJECTS(Written(net.Analyzed(y), {{"a.w", 16}}), "TFLite cannot hold a.w: its weights");
}

}  // namespace
}  // namespace quantplan::tflite
