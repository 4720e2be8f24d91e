// The model stays the model, whichever tool exported it. The truth is the source file in the
// runtime.
#include <doctest/doctest.h>
#include <onnx/onnx_pb.h>

#include <cmath>
#include <format>

#include "src/formats/onnx/onnx.h"
#include "src/report/summary.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

using doctest::Contains;

struct Middle {
  int opset;
  std::string nodes;  // From `a` to `b`, both with 8 channels.
  std::string numbers;
};

Job BetweenConvolutions(const Middle& middle, const Shapes& more = {}) {
  Shapes constants = {{"first", {8, 3, 3, 3}}, {"last", {8, 8, 3, 3}}};
  constants.insert(more.begin(), more.end());
  const std::string text = std::format(
      R"(<ir_version: 8, opset_import: ["" : {}{}]>
         g (float[1, 3, 8, 8] x) => (float[1, 8, H, W] y) <{}> {{
           a = Conv<pads = [1, 1, 1, 1]>(x, first)  {}  y = Conv<pads = [1, 1, 1, 1]>(b, last) }})",
      middle.opset,
      middle.nodes.find("microsoft") == std::string::npos ? "" : R"(, "com.microsoft" : 1)",
      middle.numbers, middle.nodes);
  return {OnnxBytes(text, RandomTensors(constants, 0, 0.2F)),
          RandomTensors({{"x", {64, 3, 8, 8}}}, 1)};
}

const Tensors kNewImage = RandomTensors({{"x", {1, 3, 8, 8}}}, 9);
const OptionList kOnIntegers = {{"weight_bits", "8"}, {"activation_bits", "8"}};

// With the source's nodes run as they are written.
double SqnrAgainstSource(const Job& job, const PlanResult& result, const Tensors& feed) {
  const Tensor want = Session(job.model, Session::Rewrites::kNone).Run(feed).at("y");
  const Tensor got = Session(result.model_files.at("model.onnx")).Run(feed).at("y");
  REQUIRE(want.shape() == got.shape());
  double signal = 0, noise = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (want.floats()[i] == got.floats()[i] && want.floats()[i] < -1e8) continue;
    signal += std::pow(want.floats()[i], 2);
    noise += std::pow(want.floats()[i] - got.floats()[i], 2);
  }
  return 10 * std::log10(signal / noise);
}

double ShareOfFloatConstants(const Job& job, const PlanResult& result) {
  return static_cast<double>(ReadOnnx(result.model_files.at("model.onnx")).ConstantBytes()) /
         static_cast<double>(ReadOnnx(job.model).ConstantBytes());
}

TEST_CASE("raising the opset keeps each operator's meaning") {
  for (const Middle& middle : std::vector<Middle>{
           {7, R"(b = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]>(a))"},
           {9, R"(b = Upsample<mode = "linear">(a, s))", "float[4] s = {1, 1, 2, 2}"},
           {9, "b = Upsample(a, s)", "float[4] s = {1, 1, 1.5, 2.5}"},
           {10, "b = Resize(a, s)", "float[4] s = {1, 1, 0.7, 0.6}"},
           {11, "b = Hardmax<axis = 2>(a)"},
           {11, "b = Softmax(a)"},
           {18, "b = GroupNormalization<num_groups = 2, epsilon = 0.5>(a, s, t)",
            "float[2] s = {1, 2}, float[2] t = {0, 1}"}}) {
    CAPTURE(middle.nodes);
    const Job job = BetweenConvolutions(middle);

    CHECK(LargestDifference(Session(job.model).Run(kNewImage).at("y"),
                            RunModel(ReadOnnx(job.model), kNewImage).at("y")) < 1e-4);
  }
}

TEST_CASE("a conversion that changes the model is the first thing that the plan says") {
  // At opset 10 this rounds down along one axis and up along the other, which no later one can.
  const Job job = BetweenConvolutions({10, "b = Resize(a, s)", "float[4] s = {1, 1, 0.7, 1.6}"});
  const PlanResult result = job.Plan();

  CHECK(ToText(Summarize(result.profile, result.plan))
            .starts_with("Warning: reading the model and raising it from opset 10 changed what it "
                         "computes, before any quantization: 'y' has an SQNR of"));
  CHECK_FALSE(job.Plan({{"min_sqnr", "20"}}).plan.feasible());
}

TEST_CASE("operators that the runtime's integer rewrites get wrong still run rightly") {
  for (const Middle& middle : std::vector<Middle>{
           {19, "b = AveragePool<kernel_shape = [2, 2], dilations = [1, 1]>(a)"},
           {19, "b = AveragePool<kernel_shape = [2, 2], dilations = [2, 2]>(a)"},
           {19, R"(b = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],
                                   ceil_mode = 1, count_include_pad = 1>(a))"},
           {18, "b = Resize<axes = [2, 3]>(a, , s)", "float[2] s = {2, 2}"},
           {18, "b = Pad(a, p, , axes)", "int64[4] p = {1, 1, 1, 2}, int64[2] axes = {2, 3}"}}) {
    CAPTURE(middle.nodes);
    const Job job = BetweenConvolutions(middle);

    CHECK(SqnrAgainstSource(job, job.Plan(kOnIntegers), kNewImage) > 25);
  }
}

TEST_CASE("the runtime's fused operators are layers") {
  for (const Middle& middle : std::vector<Middle>{
           {17, R"(b = com.microsoft.FusedConv<activation = "Relu">(a, w))"},
           {17, R"(b = com.microsoft.FusedConv<activation = "Clip",
                                               activation_params = [0.0, 1.0]>(a, w, bias, a))"},
           {17, R"(m = Reshape(a, rows)  n = com.microsoft.FusedGemm<activation = "LeakyRelu",
                   activation_alpha = 0.5>(m, v, bias)  b = Reshape(n, image))",
            "int64[2] rows = {-1, 8}, int64[4] image = {1, 8, 8, 8}"},
           {17, "b = com.microsoft.FusedMatMul<alpha = 0.5, transB = 1>(a, v)"}}) {
    CAPTURE(middle.nodes);
    const Job job =
        BetweenConvolutions(middle, {{"w", {8, 8, 1, 1}}, {"v", {8, 8}}, {"bias", {8}}});
    const PlanResult result = job.Plan(kOnIntegers);

    CHECK(result.profile.structure.layers.size() == 3);
    CHECK(result.profile.first_warnings.empty());
    CHECK(SqnrAgainstSource(job, result, kNewImage) > 25);
  }
}

TEST_CASE("a constant that is scaled into weights at run time is stored small") {
  const Job job = BetweenConvolutions(
      {17, "style = GlobalMaxPool(a)  scaled = Mul(w, style)  b = Conv(a, scaled)"},
      {{"w", {8, 8, 5, 5}}});
  const PlanResult result = job.Plan({{"min_sqnr", "25"}});

  CHECK(ShareOfFloatConstants(job, result) < 0.35);
  CHECK(SqnrAgainstSource(job, result, kNewImage) > 23);
}

TEST_CASE("shared weights are stored once") {
  const std::map<std::string, Middle> models = {
      {"behind an Identity, with a norm each",
       {17, R"(copy = Identity(w)  c = Conv(a, w)  d = BatchNormalization(c, s, t, t, s)
               e = Conv(d, copy)  b = BatchNormalization(e, t, s, t, s))",
        "float[8] s = {1, 2, 1, 2, 1, 2, 1, 2}, float[8] t = {3, 1, 1, 1, 2, 1, 1, 1}"}},
      {"transposed", {17, "c = MatMul(a, v)  back = Transpose(v)  b = MatMul(c, back)"}}};
  for (const auto& [name, middle] : models) {
    CAPTURE(name);
    const Job job = BetweenConvolutions(middle, {{"w", {8, 8, 3, 3}}, {"v", {8, 64}}});
    const PlanResult result = job.Plan({{"min_sqnr", "25"}});

    CHECK(result.profile.structure.weights.size() == 3);
    CHECK(SqnrAgainstSource(job, result, kNewImage) > 23);
  }
}

TEST_CASE("a constant mask is no bad bias") {
  for (const char* head : {"p = Gemm(x, w, b)  y = Add(p, mask)", "y = Gemm(x, w, mask)",
                           "p = MatMul(x, w)  y = Add(p, mask)"}) {
    for (const float off : {-INFINITY, -1e9F}) {
      CAPTURE(head);
      Tensors constants = RandomTensors({{"w", {32, 4}}, {"b", {4}}});
      constants["mask"] = FloatTensor({4}, {0, off, 0, 0});
      const Job job(
          OnnxBytes(std::format("g (float[N, 32] x) => (float[N, 4] y) {{ {} }}", head), constants),
          RandomTensors({{"x", {256, 32}}}, 1));
      for (const OptionList& options : {kOnIntegers, OptionList{{"target", "tflite"}}}) {
        const PlanResult result = job.Plan(options);
        const double sqnr = SqnrAgainstSource(job, result, RandomTensors({{"x", {64, 32}}}, 2));

        CHECK(sqnr > 30);
        CHECK(std::abs(-10 * std::log10(result.plan.measured->noise[0].second.value) - sqnr) < 3);
      }
    }
  }
}

TEST_CASE("what the author says of a model is in the written one") {
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(SmallNetwork()));
  proto.set_doc_string("Sorts socks");
  proto.set_model_version(7);
  proto.set_domain("org.example");
  proto.mutable_graph()->set_doc_string("The graph");
  const Job job(proto.SerializeAsString(), RandomTensors({{"x", {16, 3, 8, 8}}}));

  REQUIRE(proto.ParseFromString(job.Plan().model_files.at("model.onnx")));

  CHECK(proto.doc_string() == "Sorts socks");
  CHECK(proto.model_version() == 7);
  CHECK(proto.domain() == "org.example");
  CHECK(proto.graph().doc_string() == "The graph");
}

TEST_CASE("if much of a model stays float, the plan says so first, with the reason") {
  const Job job = BetweenConvolutions({17, "far = Sub(a, centres)  b = ReduceMin<axes = [0]>(far)"},
                                      {{"centres", {4, 8, 8, 8}}});
  const PlanResult result = job.Plan();

  // Of 2,048 + 216 + 576 parameters.
  CHECK(ToText(Summarize(result.profile, result.plan))
            .starts_with("Warning: 72% of the model's parameters stay float: 72% are read by Sub"));
  CHECK(SmallJob().Plan().plan.first_warnings == 0);
}

}  // namespace
}  // namespace quantplan
