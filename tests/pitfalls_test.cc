// Models on which quantizers are known to fail. Each is planned with no preparation, and the
// written file is judged on unseen inputs, in the runtime with its default settings.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <format>

#include "src/data/npy.h"
#include "src/formats/onnx/onnx.h"
#include "src/quantplan.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

struct Pitfall {
  const char* name;
  std::string text;
  Shapes constants;
  Shapes inputs;  // Of one sample.
  OptionList options = {{"min_sqnr", "25"}};
};

Tensors Inputs(Shapes shapes, int64_t samples, unsigned seed) {
  for (auto& [name, shape] : shapes) shape.insert(shape.begin(), samples);
  return RandomTensors(shapes, seed);
}

double SizeRatio(const Job& job, const PlanResult& result) {
  return static_cast<double>(ReadOnnx(result.model_files.at("model.onnx")).ConstantBytes()) /
         static_cast<double>(ReadOnnx(job.model).ConstantBytes());
}

const std::string kOld = "<ir_version: 7, opset_import: [\"\" : 11]> ";

const std::vector<Pitfall> kCases = {
    {"two layers share weights and bias, on inputs far apart",
     R"(g (float[N, 8, 6, 6] x) => (float[N, 16, 4, 4] y, float[N, 16, 4, 4] z) <float ten = {10}> {
        y = Conv(x, w, b)  large = Mul(x, ten)  z = Conv(large, w, b) })",
     {{"w", {16, 8, 3, 3}}, {"b", {16}}},
     {{"x", {8, 6, 6}}}},
    {"boxes and scores meet in a Concat",
     R"(g (float[N, 8, 5, 5] x) => (float[N, 24, 3, 3] y) <float pixels = {640}> {
        a = Conv(x, w)  boxes = Mul(a, pixels)  c = Conv(x, v)  scores = Sigmoid(c)
        y = Concat<axis = 1>(boxes, scores) })",
     {{"w", {8, 8, 3, 3}}, {"v", {16, 8, 3, 3}}},
     {{"x", {8, 5, 5}}}},
    {"attention with a huge mask, and layer norm in primitives",
     R"(g (float[N, 4, 32] x) => (float[N, 4, 32] y)
        <float[4] mask = {0, 0, -3.4e38, -10000}, int64[1] last = {-1}, float tiny = {1e-5}> {
        mean = ReduceMean(x, last)  c = Sub(x, mean)  sq = Mul(c, c)  var = ReduceMean(sq, last)
        safe = Add(var, tiny)  dev = Sqrt(safe)  n = Div(c, dev)
        q = MatMul(n, wq)  k = MatMul(n, wk)  v = MatMul(n, wv)  kt = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, kt)  masked = Add(s, mask)  p = Softmax(masked)  a = MatMul(p, v)
        o = MatMul(a, wo)  y = Add(o, n) })",
     {{"wq", {32, 32}}, {"wk", {32, 32}}, {"wv", {32, 32}}, {"wo", {32, 32}}},
     {{"x", {4, 32}}}},
    {"NaN in an activation that is masked later",
     R"(g (float[N, 32] x) => (float[N, 32] y) <float zero = {0}> {
        a = MatMul(x, w)  r = Sqrt(a)  bad = IsNaN(r)  m = Where(bad, zero, a)  y = MatMul(m, v) })",
     {{"w", {32, 32}}, {"v", {32, 32}}},
     {{"x", {32}}}},
    {"a layer feeds Exp, with 2 bits on offer",
     R"(g (float[N, 32] x) => (float[N, 32] y) { a = MatMul(x, w)  y = Exp(a) })",
     {{"w", {32, 32}}},
     {{"x", {32}}},
     {{"min_sqnr", "25"}, {"target", "generic"}}},
    {"both branches of an If use an outer weight",
     R"(g (float[N, 32] x) => (float[N, 32] y) <float least = {-1e9}> {
        top = ReduceMax<keepdims = 0>(x)  c = Greater(top, least)
        y = If(c) <then_branch = a () => (float[N, 32] r) { r = MatMul(x, w) },
                   else_branch = b () => (float[N, 32] r) { t = MatMul(x, v)  r = MatMul(t, w) }> })",
     {{"w", {32, 32}}, {"v", {32, 32}}},
     {{"x", {32}}}},
    {"a branch whose output is a constant",
     R"(g (float[N, 32] x) => (float[N, 32] y) <float least = {-1e9}> {
        top = ReduceMax<keepdims = 0>(x)  c = Greater(top, least)  p = MatMul(x, w)
        k = If(c) <then_branch = a () => (float r) { r = Constant<value = float {2}>() },
                   else_branch = b () => (float r) { r = Constant<value = float {3}>() }>
        y = Mul(p, k) })",
     {{"w", {32, 32}}},
     {{"x", {32}}}},
    {"weights inside a Loop",
     R"(g (float[N, 32] x) => (float[N, 32] y) <int64 trips = {3}, bool go = {1}> {
        y = Loop(trips, go, x) <body = b (int64 i, bool on, float[N, 32] h) => (bool still, float[N, 32] next) {
          still = Identity(on)  wt = Transpose(w)  p = MatMul(h, wt)  next = Tanh(p) }> })",
     {{"w", {32, 32}}},
     {{"x", {32}}}},
    {"an LSTM and a GRU",
     R"(g (float[N, 5, 16] x) => (float[1, N, 16] h, float[1, N, 16] k) {
        t = Transpose<perm = [1, 0, 2]>(x)
        all, h = LSTM<hidden_size = 16>(t, w, r)  more, k = GRU<hidden_size = 16>(t, gw, gr) })",
     {{"w", {1, 64, 16}}, {"r", {1, 64, 16}}, {"gw", {1, 48, 16}}, {"gr", {1, 48, 16}}},
     {{"x", {5, 16}}}},
    {"an embedding that is tied to the output layer",
     R"(g (float[N, 6, 40] x) => (float[N, 6, 40] y) {
        ids = ArgMax<axis = 2, keepdims = 0>(x)  e = Gather(table, ids)  t = Transpose(table)  y = MatMul(e, t) })",
     {{"table", {40, 64}}},
     {{"x", {6, 40}}},
     {{"min_sqnr", "25"}, {"weight_bits", "8"}}},
    {"weights first, weights in batches, and Einsum",
     R"(g (float[N, 2, 32, 32] x) => (float[N, 2, 32, 32] y) {
        a = MatMul(w, x)  b = MatMul(a, v)  y = Einsum<equation = "nhij,jk->nhik">(b, u) })",
     {{"w", {32, 32}}, {"v", {2, 32, 32}}, {"u", {32, 32}}},
     {{"x", {2, 32, 32}}}},
    {"opset 11, with Squeeze and the old Softmax",
     kOld + R"(g (float[N, 16, 3, 3] x) => (float[N, 12] y) {
        a = Conv(x, w)  s = Softmax<axis = 1>(a)  y = Squeeze<axes = [2, 3]>(s) })",
     {{"w", {12, 16, 3, 3}}},
     {{"x", {16, 3, 3}}}},
    {"names that a writer would also choose, and empty optional inputs",
     R"(g (float[N, 32] x) => (float[N, 32] y) <int64[4] pads = {0, 0, 0, 0}> {
        "x/scale" = Pad(x, pads, "")  "w/integers" = MatMul("x/scale", w)
        "x/integers" = Pad("w/integers", pads, "")  y = MatMul("x/integers", v) })",
     {{"w", {32, 32}}, {"v", {32, 32}}},
     {{"x", {32}}}},
    {"transposed convolutions, square and grouped",
     R"(g (float[N, 8, 4, 4] x) => (float[N, 8, 11, 11] y) {
        a = ConvTranspose<strides = [2, 2]>(x, w, b)  y = ConvTranspose<group = 2>(a, v) })",
     {{"w", {8, 8, 3, 3}}, {"b", {8}}, {"v", {8, 4, 3, 3}}},
     {{"x", {8, 4, 4}}}},
    {"1-D dilated and 3-D grouped convolutions",
     R"(g (float[N, 16, 12] x, float[N, 8, 4, 4, 4] z) => (float[N, 16, 8] y, float[N, 8, 2, 2, 2] u) {
        y = Conv<dilations = [2]>(x, w)  u = Conv<group = 2>(z, v) })",
     {{"w", {16, 16, 3}}, {"v", {8, 4, 3, 3, 3}}},
     {{"x", {16, 12}}, {"z", {8, 4, 4, 4}}}},
    {"blocks beside integer inputs",
     R"(g (float[N, 64, 3, 3] x) => (float[N, 32] y) {
        a = Conv(x, w, b)  f = Flatten(a)  h = MatMul(f, v)  y = Gemm<transB = 1>(h, u, c) })",
     {{"w", {72, 64, 3, 3}}, {"b", {72}}, {"v", {72, 64}}, {"u", {32, 64}}, {"c", {32}}},
     {{"x", {64, 3, 3}}},
     {{"min_sqnr", "25"}, {"block_size", "32"}}},
};

TEST_CASE("models that are known to break quantizers come out accurate and small") {
  for (const Pitfall& c : kCases) {
    INFO(std::string(c.name));
    const Job job(OnnxBytes(c.text, RandomTensors(c.constants, 0, 0.15F)), Inputs(c.inputs, 96, 1));

    const PlanResult result = job.Plan(c.options);

    REQUIRE(result.plan.feasible());
    CHECK(result.plan.violations.empty());
    CHECK(job.Sqnr(result, Inputs(c.inputs, 64, 2)) > 24);
    CHECK(SizeRatio(job, result) < 0.6);
    WriteTogether(job.folder / "plan", FilesOf(result));
    CHECK(ExportPlan(job.folder / "plan", {}).files.at("model.onnx") ==
          result.model_files.at("model.onnx"));
  }
}

TEST_CASE("a float16 model keeps its types, and is judged against itself") {
  Tensors constants = RandomTensors({{"w", {32, 32}}, {"v", {32, 32}}}, 0, 0.2F);
  for (auto& [name, tensor] : constants) tensor = tensor.Cast(Type::kFloat16);
  const Job job(OnnxBytes(R"(g (float16[N, 32] x) => (float16[N, 32] y) {
                    a = MatMul(x, w)  wide = Cast<to = 1>(a)  r = Relu(wide)  b = Cast<to = 10>(r)  y = MatMul(b, v) })",
                          constants),
                Inputs({{"x", {32}}}, 96, 1));

  const PlanResult result = job.Plan({{"min_sqnr", "25"}});

  const Model written = ReadOnnx(result.model_files.at("model.onnx"));
  CHECK(written.inputs[0].type == Type::kFloat16);
  CHECK(written.outputs[0].type == Type::kFloat16);
  CHECK(job.Sqnr(result, {{"x", RandomTensor({64, 32}, 2).Cast(Type::kFloat16)}}) > 24);
  CHECK(SizeRatio(job, result) < 0.35);
  CHECK(WriteOnnx(ReadOnnx(WriteOnnx(written))) == WriteOnnx(written));
}

TEST_CASE("a weight in a branch that no sample takes stays wide, and the plan warns") {
  const Pitfall& c = *std::ranges::find_if(
      kCases, [](const Pitfall& each) { return each.text.find("If(") != std::string::npos; });
  const Job job(OnnxBytes(c.text, RandomTensors(c.constants)), Inputs(c.inputs, 96, 1));

  const Plan plan = job.Plan({{"min_sqnr", "10"}}).plan;

  std::vector<int> bits = WidthsOf(plan);
  std::ranges::sort(bits);
  CHECK(bits == std::vector{3, 8});
  CHECK(plan.warnings.back() == doctest::Contains("no sample reaches 1 of the weights, such as v"));
}

TEST_CASE("samples may differ in shape, and sizes are those of the largest or of --shape") {
  Job job(OnnxBytes(R"(g (float[1, T, 8] x) => (float[1, T, 16] y) <int64[3] flat = {1, -1, 16}> {
              a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, v)  y = Reshape(b, flat) })",
                    RandomTensors({{"w", {8, 16}}, {"v", {16, 16}}})),
          Inputs({{"x", {3, 8}}}, 1, 1));
  std::filesystem::create_directory(job.folder / "ragged");
  for (int i = 0; i < 48; ++i)
    job.Save(std::format("ragged/{}.npy", i), WriteNpy(RandomTensor({1, 3 + i % 3 * 4, 8}, i)));
  job.request.calib = {job.folder / "ragged"};

  const PlanResult result = job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}});

  CHECK(result.plan.totals.at(kBops) == 11 * (8 * 16 + 16 * 16) * 64);
  CHECK(result.profile.weights[0].probe == Probe::kAdjoint);
  const double sqnr = job.Sqnr(result, {{"x", RandomTensor({1, 500, 8}, 99)}});
  CHECK(std::abs(sqnr + 10 * std::log10(result.plan.error())) < 4);
  CHECK(job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}, {"shape", "x=1x100x8"}})
            .plan.totals.at(kBops) == 100 * (8 * 16 + 16 * 16) * 64);
  CHECK_REJECTS(job.Plan({{"shape", "1x100x9"}}), "the input 'x' is [1, ?, 8]");
}

TEST_CASE(
    "a large table is gathered before it is dequantized, to the values that its integers mean") {
  const Tensor ids = Tensor::Int64s({0, 5, 1999, -1, 700, 5, 31, 8}).Reshaped({4, 2});
  const Job job(OnnxBytes("g (int64[N, 2] ids) => (float[N, 2, 40] y) { y = Gather(table, ids) }",
                          RandomTensors({{"table", {2000, 40}}})),
                {{"ids", ids}});
  for (const OptionList& options :
       std::vector<OptionList>{{{"weight_bits", "4"}},
                               {{"weight_bits", "8"}},
                               {{"weight_bits", "4"}, {"block_size", "16"}},
                               {{"weight_bits", "8"}, {"block_size", "12"}}}) {
    INFO(options.back().first, " ", options.back().second);
    const PlanResult result = job.Plan(options);
    WriteTogether(job.folder / "plan", FilesOf(result));

    const Model written = ReadOnnx(result.model_files.at("model.onnx"));

    CHECK(written.graph.Consumers("table/integers").at(0)->op.starts_with("Gather"));
    CHECK(written.constants.at("table/integers").byte_size() +
              written.constants.at("table/scale").byte_size() ==
          result.plan.totals.at(kFlash));
    CHECK(LargestDifference(
              Session(written).Run({{"ids", ids}}).at("y"),
              RunModel(ReadStoredPlan(job.folder / "plan").model, {{"ids", ids}}).at("y")) == 0);
  }
}

TEST_CASE("an outlier channel is moved into the weights") {
  Tensors constants = RandomTensors({{"w", {32, 32}}});
  constants["gain"] = FloatTensor({32}, std::vector<float>(32, 1));
  constants["gain"].floats()[0] = 100;
  for (float& weight : constants["w"].floats().first(32)) weight /= 100;
  const Job job(
      OnnxBytes(
          R"(g (float[N, 32] x) => (float[N, 32] y) { t = Tanh(x)  a = Mul(t, gain)  y = MatMul(a, w) })",
          constants),
      Inputs({{"x", {32}}}, 96, 1));

  const PlanResult result = job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}});

  // On the outlier's grid, the other channels have three levels, and would give about 9 dB.
  CHECK(job.Sqnr(result, Inputs({{"x", {32}}}, 64, 2)) > 35);
}

TEST_CASE("blocks follow weights whose size varies along a channel") {
  Tensors constants = RandomTensors({{"w", {128, 16}}});
  for (float& weight : constants["w"].floats().first(32 * 16)) weight *= 30;
  Tensors samples = Inputs({{"x", {128}}}, 600, 1);
  for (int64_t i = 0; float& value : samples["x"].floats()) value /= i++ % 128 < 32 ? 30 : 1;
  const Job job(
      OnnxBytes("g (float[N, 128] x) => (float[N, 16] y) { y = MatMul(x, w) }", constants),
      samples);
  const OptionList narrow = {{"weight_bits", "4"}, {"activation_bits", "float"}};
  OptionList blocked = narrow;
  blocked.emplace_back("block_size", "32");

  const PlanResult result = job.Plan(blocked);

  CHECK(job.Sqnr(result, samples) > job.Sqnr(job.Plan(narrow), samples) + 10);
  const Model written = ReadOnnx(result.model_files.at("model.onnx"));
  CHECK(written.constants.at("w/scale").shape() == Shape{4, 16});
  CHECK(written.ConstantBytes() == result.plan.totals.at(kFlash));
  CHECK(std::ranges::count(written.graph.nodes(), "QuantizeLinear", &Node::op) == 0);
}

TEST_CASE("the plan says which layers run on integers, and why the other operators do not") {
  const PlanResult result =
      SmallJob().Plan({{"activation_bits", "8"}, {"pin", "stem=4"}, {"pin", "down_w=float"}});

  const Structure& structure = result.profile.structure;
  for (size_t l = 0; l < structure.layers.size(); ++l) {
    CHECK(result.plan.kernels[l].is_integer == (structure.layers[l].name != "down"));
  }
  CHECK(structure.steps.back().why_float == "it has no integer form");
  CHECK(std::ranges::count(structure.steps, "", &Step::why_float) ==
        std::ssize(structure.steps) - 1);
}

TEST_CASE("a product with a separate bias runs on integers, also where its shapes are fixed") {
  const Job job(
      OnnxBytes("g (float[1, 5, 32] x) => (float[1, 5, 16] y) { a = MatMul(x, w)  y = Add(a, b) }",
                RandomTensors({{"w", {32, 16}}, {"b", {16}}})),
      Inputs({{"x", {5, 32}}}, 32, 1));

  CHECK(job.Plan({{"weight_bits", "8"}, {"activation_bits", "8"}}).plan.kernels.at(0).is_integer);
}

TEST_CASE("with --io integer, the model takes and gives the integers of the plan") {
  const Job job = SmallJob();
  const PlanResult result = job.Plan({{"io", "integer"}, {"weight_bits", "8"}});
  const Quantizer &input = result.plan.grids.front().quantizer,
                  &output = result.plan.grids.back().quantizer;
  const Tensor x = RandomTensor({20, 3, 8, 8}, 5);
  std::vector<int32_t> codes;
  for (const float value : x.floats()) codes.push_back(input.Quantize(value));

  const Tensor y = Session(result.model_files.at("model.onnx"))
                       .Run({{"x", Tensor::Integers(Type::kUint8, x.shape(), codes)}})
                       .at("y");

  REQUIRE(y.type() == Type::kUint8);
  const Tensor values = y.Cast(Type::kFloat);
  for (float& value : values.floats()) value = output.Dequantize(static_cast<int32_t>(value));
  CHECK(LargestDifference(values, Session(job.model).Run({{"x", x}}).at("y")) < 0.05);
}

TEST_CASE("external data is read from the model's folder alone, and only if that is allowed") {
  const Job whole(OnnxBytes("g (float[N, 160] x) => (float[N, 160] y) { y = MatMul(x, w) }",
                            RandomTensors({{"w", {160, 160}}})),
                  Inputs({{"x", {160}}}, 32, 1));
  Tensors external;
  const std::string graph = WriteOnnx(ReadOnnx(whole.model), &external);
  Request request = whole.With({{"effort", "fast"}});
  request.model = whole.Save("split.onnx", graph);
  CHECK_REJECTS(PlanModel(request), "cannot read the model's external data");
  whole.Save(kExternalFile, std::string(external.at("w").bytes().substr(4)));
  CHECK_REJECTS(PlanModel(request), "is truncated");
  whole.Save(kExternalFile, std::string(external.at("w").bytes()));

  CHECK(PlanModel(request).model_files.at("model.onnx") ==
        whole.Plan({{"effort", "fast"}}).model_files.at("model.onnx"));

  std::string outside = graph;
  outside.replace(outside.find(kExternalFile), 3, "../");
  CHECK_REJECTS(ReadOnnx(outside, whole.folder / "."), "outside the model's folder");
  request.read_external_data = false;
  CHECK_REJECTS(PlanModel(request), "is in an external file");
}

TEST_CASE("a model past a stated limit is refused before it runs") {
  const auto inspect = [](const std::string& text) {
    Job job(OnnxBytes(text, RandomTensors({{"w", {4, 4}}})), Inputs({{"x", {4}}}, 4, 1));
    job.request.calib = {};
    InspectModel(job.request);
  };
  std::string nested = "y0 = MatMul(x, w)";
  for (int depth = 1; depth <= kDeepestSubgraph + 1; ++depth) {
    nested = std::format(
        "y{0} = If(c) <then_branch = a () => (float[N, 4] y{1}) {{ {2} }}, "
        "else_branch = b () => (float[N, 4] e) {{ e = Identity(x) }}>",
        depth, depth - 1, nested);
  }
  CHECK_REJECTS(inspect("g (float[N, 4] x, bool c) => (float[N, 4] y17) { " + nested + " }"),
                "nested more than 16 deep");
  CHECK_REJECTS(inspect("g (float[10000, 10000, 4] x) => (float[A, B, 4] y) { y = MatMul(x, w) }"),
                "the limit is 268435456 elements");
  CHECK_REJECTS(
      inspect(R"(g (float[N, 4] x) => (float[A, B, 4] y) <int64[3] size = {100000, 100000, 4}> {
                    huge = ConstantOfShape(size)  a = MatMul(x, w)  y = Add(a, huge) })"),
      "shape [100000, 100000, 4], and the limit is 2147483647 elements");
  Model chain = ParseModel("g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }");
  const std::string one_node = WriteOnnx(chain);
  std::string many;  // Messages merge when they are joined, and repeated fields add up.
  for (int i = 0; i <= kMostNodes; ++i) many += std::string("\x3a\x02\x0a\x00", 4);
  CHECK_REJECTS(ReadOnnx(one_node + many), "more than 200000 nodes");
}

TEST_CASE("malformed models that would crash the converter or the runtime are refused") {
  const auto inspect = [](const std::string& body, const Shape& shape) {
    const Job job(OnnxBytes(kOld + "g (float[N, 2, 4] x) => (float[N, 2, 4] y) " + body,
                            RandomTensors({{"w", shape}})),
                  Inputs({{"x", {2, 4}}}, 4, 1));
    InspectModel(job.request);
  };
  CHECK_REJECTS(inspect("{ z = Conv(x, w) }", {2, 2, 1}), "nothing defines the tensor 'y'");
  CHECK_REJECTS(inspect(R"({ a = Conv(x, w)  y = Sum(a, "", x) })", {2, 2, 1}),
                "an input without a name");
  CHECK_REJECTS(inspect("{ y = ConvTranspose(x, w) }", {2, 2, 0}), "have shape [2, 2, 0]");
  CHECK_REJECTS(inspect("{ y = Conv<strides = [0]>(x, w) }", {2, 2, 1}), "has 0 in its strides");
}

TEST_CASE("a cached measurement gives the plan that a fresh one gives") {
  const Job job = SmallJob();
  const auto cached = [&](const OptionList& options) {
    Request request = job.With(options);
    request.cache = job.folder / "cache";
    return PlanModel(request);
  };
  CHECK_FALSE(cached({{"max_weights", "90%"}}).plan.cached);

  const PlanResult again = cached({{"max_weights", "70%"}});

  CHECK(again.plan.cached);
  CHECK(again.model_files.at("model.onnx") ==
        job.Plan({{"max_weights", "70%"}}).model_files.at("model.onnx"));
  const auto entry = std::filesystem::directory_iterator(job.folder / "cache")->path();
  std::filesystem::resize_file(entry, std::filesystem::file_size(entry) / 2);
  CHECK_FALSE(cached({{"max_weights", "70%"}}).plan.cached);
  CHECK_FALSE(cached({{"seed", "1"}}).plan.cached);
}

}  // namespace
}  // namespace quantplan
