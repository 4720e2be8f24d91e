#include <doctest/doctest.h>

#include <random>

#include "src/formats/onnx/onnx.h"
#include "src/formats/onnx/packing.h"
#include "src/store/stored_plan.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

TEST_CASE("packed integers of every width and count unpack to themselves") {
  std::mt19937 random(1);
  for (int bits = 2; bits < 8; ++bits) {
    for (const Shape& shape : {Shape{1, 1}, Shape{3, 7}, Shape{64, 8}}) {
      INFO(bits, " bits, ", ShapeText(shape));
      std::vector<int32_t> codes(ElementCount(shape));
      for (int32_t& code : codes)
        code = static_cast<int32_t>(random() % (1 << bits)) - (1 << (bits - 1));
      const Tensor integers = Tensor::Integers(Type::kInt8, shape, codes);
      Model model =
          ParseModel("g () => (float[A, B] y) { y = Cast<to = 1>(w) }", {{"w", integers}});

      PackConstants({{"w", bits}}, model);

      CHECK(model.ConstantBytes() == (std::ssize(codes) * bits + 7) / 8);
      CHECK(LargestDifference(RunModel(model, {}).at("y"), integers.Cast(Type::kFloat)) == 0);
    }
  }
}

TEST_CASE("weights for storage only compute exactly what their integers mean") {
  const Job job = SmallJob(32);
  const Tensors feed = RandomTensors({{"x", {4, 3, 8, 8}}}, 5);
  for (OptionList options : std::vector<OptionList>{{{"weight_bits", "3"}},
                                                    {{"weight_bits", "8"}},
                                                    {{"weight_bits", "16"}, {"opset", "13"}},
                                                    {{"weight_bits", "5"}, {"block_size", "5"}}}) {
    INFO(options[0].second);
    options.insert(options.end(), {{"activation_bits", "float"}, {"effort", "fast"}});
    const PlanResult result = job.Plan(options);
    WriteTogether(job.folder / "plan", FilesOf(result));

    const Tensor y =
        Session(result.model_files.at("model.onnx"), Session::Rewrites::kNone).Run(feed).at("y");

    CHECK(LargestDifference(y, RunModel(ReadStoredPlan(job.folder / "plan").model, feed).at("y")) ==
          0);
    CHECK(ExportPlan(job.folder / "plan", {}).files.at("model.onnx") ==
          result.model_files.at("model.onnx"));
  }
}

TEST_CASE("each operator that an older opset lacks or spells otherwise computes the same in it") {
  const Tensors feed = RandomTensors({{"x", {2, 4, 6}}}, 1);
  Tensors constants = RandomTensors({{"gain", {6}}, {"shift", {6}}});
  constants["axes"] = Tensor::Int64s({1});
  for (const char* nodes :
       {"y = HardSwish(x)", "y = Mish(x)", "y = Gelu(x)",
        "y = LayerNormalization<epsilon = 0.01>(x, gain, shift)", "y = LayerNormalization(x, gain)",
        "y = ReduceMean(x, axes)", "y = ReduceMax(x)",
        R"(c = Constant<value = bool {1}>()  y = If(c) <
           then_branch = a () => (float[A, B, C] t) { own = Constant<value = int64[1] {2}>()  t = ReduceMean(x, own) },
           else_branch = b () => (float[A, B, C] e) { e = ReduceMean(x, axes) }>)",
        "a, y = Split<axis = 2, num_outputs = 2>(x)",
        "y = AveragePool<kernel_shape = [2], dilations = [1]>(x)"}) {
    INFO(std::string(nodes));
    Model model = ParseModel(
        std::format("g (float[2, 4, 6] x) => (float[A, B, C] y) {{ {} }}", nodes), constants);
    const Tensor expected = RunModel(model, feed).at("y");
    model.written_opset = 13;

    const std::string written = WriteOnnx(model);

    CHECK(ReadOnnx(written).source_opset == 13);
    CHECK(LargestDifference(Session(written).Run(feed).at("y"), expected) < 1e-5);
  }
}

TEST_CASE("a file has its source's opset, unless the plan needs a newer one or another is named") {
  const std::string text = R"(<ir_version: 8, opset_import: ["" : 17]>
      g (float[N, 16] x) => (float[N, 8] y) { y = MatMul(x, w) })";
  const Job job(OnnxBytes(text, RandomTensors({{"w", {16, 8}}})),
                RandomTensors({{"x", {32, 16}}}, 1));
  const auto opset = [&](const OptionList& options) {
    return ReadOnnx(job.Plan(options).model_files.at("model.onnx")).source_opset;
  };

  CHECK(opset({}) == 17);
  CHECK(opset({{"activation_bits", "16"}}) == 21);
  CHECK(opset({{"opset", "13"}}) == 13);
  CHECK(opset({{"opset", "23"}}) == 23);
  CHECK_REJECTS(opset({{"opset", "13"}, {"activation_bits", "16"}}), "no activations wider than 8");
  CHECK_REJECTS(opset({{"opset", "12"}}), "from 13 to 25");
}

TEST_CASE("an opset that cannot express the model is refused, with one that can") {
  const Job job(OnnxBytes(R"(g (float[N, 2, 9] x) => (float[N, 3, L] y) {
                    a = AveragePool<kernel_shape = [2], dilations = [2]>(x)  y = Conv(a, w) })",
                          RandomTensors({{"w", {3, 2, 3}}})),
                RandomTensors({{"x", {8, 2, 9}}}, 1));

  CHECK_REJECTS(job.Plan({{"opset", "17"}}),
                "the AveragePool that makes 'a/pooled' needs opset 19");
  Model wraps = ParseModel(R"(g (float[4] x) => (float[6] y) { y = Pad<mode = "wrap">(x, pads) })",
                           {{"pads", Tensor::Int64s({1, 1})}});
  wraps.written_opset = 18;
  CHECK_REJECTS(WriteOnnx(wraps), "the Pad that makes 'y' needs opset 19");
}

TEST_CASE("a Pad of zeros joins its convolution, and any other Pad stays") {
  for (const auto& [pad, stays] : {std::pair("Pad(x, pads)", false),
                                   {"Pad<mode = \"edge\">(x, pads)", true},
                                   {"Pad(x, pads, one)", true}}) {
    INFO(std::string(pad));
    Tensors constants = RandomTensors({{"w", {4, 2, 3, 3}}});
    constants["pads"] = Tensor::Int64s({0, 0, 0, 1, 0, 0, 2, 1});
    constants["one"] = Tensor::Scalar(1);
    const Job job(OnnxBytes(std::format("g (float[N, 2, 5, 5] x) => (float[N, 4, H, W] y) {{ p = "
                                        "{}  y = Conv<pads = [1, 0, 0, 0]>(p, w) }}",
                                        pad),
                            constants),
                  RandomTensors({{"x", {64, 2, 5, 5}}}, 1));

    const PlanResult result = job.Plan({{"activation_bits", "8"}});

    CHECK((result.profile.structure.layers[0].input == "p") == stays);
    CHECK(job.Sqnr(result, RandomTensors({{"x", {16, 2, 5, 5}}}, 2)) > 30);
  }
}

TEST_CASE("a Resize whose sizes are computed before a layer can be refitted and probed") {
  const Job job(
      OnnxBytes(R"(g (float[N, 2, 4, 4] x) => (float[N, 2, 8, 8] y)
                    <int64[1] first = {0}, int64[1] last = {2}, int64[2] sides = {8, 8}> {
                    a = Conv(x, w)  shape = Shape(a)  front = Slice(shape, first, last)
                    sizes = Concat<axis = 0>(front, sides)
                    b = Conv(a, v)  c = Resize<mode = "cubic">(b, , , sizes)  y = Conv(c, u) })",
                RandomTensors({{"w", {2, 2, 1, 1}}, {"v", {2, 2, 1, 1}}, {"u", {2, 2, 1, 1}}})),
      RandomTensors({{"x", {64, 2, 4, 4}}}, 1));

  const PlanResult result = job.Plan({{"activation_bits", "8"}});

  CHECK(job.Sqnr(result, RandomTensors({{"x", {16, 2, 4, 4}}}, 2)) > 20);
}

}  // namespace
}  // namespace quantplan
