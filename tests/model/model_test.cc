#include <cmath>

#include "src/formats/onnx/onnx.h"
#include "src/model/stack_constants.h"
#include "src/runtime/session.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// Has attributes of each kind, constants in typed fields, and a subgraph that reads from outside.
constexpr const char* kVaried = R"(
  <ir_version: 10, opset_import: ["" : 21], metadata_props: ["labels" : "cat,dog"]>
  g (float[batch, 2, 4, 4] x, bool flag) => (float[batch, 3, 4, 4] y)
      <float[1] shift = {0.25}, int8[1] small = {-3}, float16[1] half = {15360}> {
    [conv] c = Conv <auto_pad = "SAME_UPPER", strides = [1, 1], group = 1> (x, w)
    r = LeakyRelu <alpha = 0.3> (c)
    two = Constant <value = float[1] {2}> ()
    a = Cast <to = 1> (small)
    b = Cast <to = 1> (half)
    s = Sum(r, a, b)
    y = If (flag) <then_branch = yes () => (float[batch, 3, 4, 4] t) { t = Mul(s, two) },
                   else_branch = no () => (float[batch, 3, 4, 4] e) { e = Add(c, shift) }>
  })";

std::string VariedBytes() { return OnnxBytes(kVaried, RandomTensors({{"w", {3, 2, 3, 3}}})); }

Names NodeNames(const std::vector<Node>& nodes) {
  Names names;
  for (const Node& node : nodes) names.push_back(node.name);
  return names;
}

TEST_CASE("a model that is read and written computes what its file did") {
  const std::string source = VariedBytes();
  const Model model = ReadOnnx(source);
  const std::string written = WriteOnnx(model);
  for (const int32_t flag : {0, 1}) {
    const Tensors feed = {{"x", RandomTensor({2, 2, 4, 4})},
                          {"flag", Tensor::Integers(Type::kBool, {}, {&flag, 1})}};
    CHECK(LargestDifference(Session(written).Run(feed).at("y"), Session(source).Run(feed).at("y")) <
          1e-6);
  }
  CHECK(model.inputs[0].shape == Shape{-1, 2, 4, 4});
  CHECK(model.graph.Producer("c")->name == "conv");
  CHECK(model.Constant("two"));
  CHECK(ReadOnnx(written).metadata.at("labels") == "cat,dog");
  CHECK(written.find("batch") != std::string::npos);
  CHECK(WriteOnnx(ReadOnnx(written)) == written);
}

TEST_CASE("an old opset is raised, and keeps its meaning") {
  // Before 13, Softmax flattens from its axis on. Before 11, Clip's bounds are attributes.
  for (const int opset : {7, 9, 10}) {
    CAPTURE(opset);
    const std::string header = std::format(R"(<ir_version: 3, opset_import: ["" : {}]>)", opset);
    const std::string source = OnnxBytes(header + R"(
      g (float[1, 3, 4] x, float[4] b) => (float[1, 3, 4] y) {
        a = Add(x, b)
        c = Clip <min = -0.5, max = 0.5> (a)
        y = Softmax <axis = 1> (c)
      })",
                                         RandomTensors({{"b", {4}}}));
    const Model model = ReadOnnx(source);
    const Tensors feed = {{"x", RandomTensor({1, 3, 4}, 1)}};

    CHECK(model.opsets.at("") == kLeastOpset);
    CHECK(NamesOf(model.inputs) == Names{"x"});
    CHECK(LargestDifference(RunModel(model, feed).at("y"), Session(source).Run(feed).at("y")) <
          1e-6);
  }
}

// A tensor with a name like the converter's own makes it convert the whole graph.
TEST_CASE("raising only the nodes that change gives the model that raising all of them does") {
  const Tensors weights = RandomTensors({{"small", {2, 2, 1, 1}}, {"large", {512, 2, 1, 1}}});
  const auto raised = [&](const std::string& name) {
    constexpr const char* kText = R"(<ir_version: 4, opset_import: ["" : 9]>
      g (float[1, 2, 4, 4] x) => (float[1, 512] y, float[1, 2, 4, 4] c)
          <float[4] scales = {{1, 1, 2, 2}}, float unread = {{0}}, float {} = {{0}}> {{
        a = Conv(x, small)  b = Relu(a)  c = Clip <min = 0.0, max = 6.0> (b)
        d = Upsample(c, scales)  e = Conv(d, large)  f = Add(e, e)
        h = ReduceMean <axes = [2, 3]> (f)  i = Squeeze <axes = [2, 3]> (h)
        j = Abs(i)  k = Softmax(j)  y = Neg(k)
      }})";
    return WriteOnnx(ParseModel(std::format(kText, name), weights));
  };
  const std::string in_outline = raised("plain");

  CHECK(in_outline.find("_v_") != std::string::npos);
  CHECK(in_outline == raised("_v_0"));
}

TEST_CASE("names that many want get the first suffixes that are free") {
  NameSource fresh(ParseModel("g (float[1] a) => (float[1] a_3) { a_3 = Relu(a) }"));
  const Names names = {fresh("a"), fresh("a"), fresh("a_5"), fresh("a"), fresh("a_2")};
  CHECK(names == Names{"a_2", "a_4", "a_5", "a_6", "a_2_2"});
}

TEST_CASE("thousands of constants are stacked, and the model computes the same") {
  Shapes shapes;
  std::string terms;
  for (int i = 0; i < 2100; ++i) {
    const std::string name = std::format("c{}", i);
    shapes[name] = {1 + i % 2, 3};
    terms += ", " + name;
  }
  const Model model =
      ParseModel("g (float[1, 3] x) => (float[M, 3] y) { y = Concat <axis = 0> (x" + terms + ") }",
                 RandomTensors(shapes));
  const Tensors feed = RandomTensors({{"x", {1, 3}}});

  const Model stacked = WithStackedConstants(model);

  CHECK(stacked.constants.size() < 100);
  CHECK(LargestDifference(RunModel(stacked, feed).at("y"), RunModel(model, feed).at("y")) == 0);
}

TEST_CASE("a model's own functions are inlined") {
  const Model model = ParseModel(R"(
    <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[2] x) => (float[2] y) { y = local.Square(x) }
    <domain: "local", opset_import: ["" : 18]>
    Square (a) => (b) { b = Mul(a, a) })");
  CHECK(ValuesOf(RunModel(model, {{"x", FloatTensor({2}, {2, -3})}}).at("y")) ==
        std::vector<float>{4, 9});
}

TEST_CASE("a model cut short at any byte is rejected") {
  const std::string whole = OnnxBytes("g (float[1, 3] x) => (float[1, 2] y) { y = MatMul(x, w) }",
                                      RandomTensors({{"w", {3, 2}}}));
  for (size_t size = 0; size < whole.size(); ++size) {
    CAPTURE(size);
    CHECK_REJECTS(ReadOnnx(whole.substr(0, size)), "truncated");
  }
}

TEST_CASE("a malformed model is rejected with the cause") {
  const auto with = [](const std::string& rest) {
    return ParseModel("g (float[2] x) => (float[2] y) " + rest);
  };
  CHECK_REJECTS(with("{ a = Add(x, y)  y = Relu(a) }"), "cycle");
  CHECK_REJECTS(with("{ y = Add(x, y) }"), "cycle");
  CHECK_REJECTS(with("{ y = Relu(x)  y = Abs(x) }"), "two nodes produce the tensor 'y'");
  CHECK_REJECTS(with("<float[3] b = {1, 2}> { y = Add(x, b) }"), "'b' has shape [3] but 8 bytes");
  CHECK_REJECTS(Session(with("{ y = Unheard(x) }")), "Unheard");
  CHECK_REJECTS(Session(with("{ y = Add(x, ghost) }")), "ghost");
  CHECK_REJECTS(RunModel(with("{ y = Relu(x) }"), {{"x", RandomTensor({3})}}), "cannot run");
  CHECK_REJECTS(ParseModel(R"(<ir_version: 10, opset_import: ["" : 99]>
                              g (float[2] x) => (float[2] y) { y = Relu(x) })"),
                "opset 99");
  CHECK_REJECTS(ReadOnnx("\x93NUMPY...."), "NumPy");
  CHECK_REJECTS(ReadOnnx("version https://git-lfs.example/spec"), "Git LFS pointer");
}

TEST_CASE("nodes are sorted, named apart, and dropped if nothing needs them") {
  const Model model = ParseModel(R"(g (float[2] x) => (float[2] y) {
    [twin] y = Add(a, b)
    [twin] b = Abs(a)
    unused = Mul(x, w)
    a = Relu(x)
  })",
                                 RandomTensors({{"w", {2}}}));
  CHECK(NodeNames(model.graph.nodes()) == Names{"Relu", "twin", "twin_2"});
  CHECK(model.graph.nodes().back().op == "Add");
  CHECK(model.constants.empty());
}

TEST_CASE("a part of a model computes from the tensors that it is given") {
  const Model model = ParseModel(R"(g (float[4] x) => (float[2] y) {
    [neg] n = Neg(x)
    [split] a, b = Split <num_outputs = 2> (n)
    [abs] c = Abs(b)
    [add] y = Add(a, c)
  })");
  CHECK(NodeNames(model.graph.Downstream({"b"})) == Names{"abs", "add"});
  CHECK(NodeNames(model.graph.Upstream({"c"}, {"n"})) == Names{"split", "abs"});

  // Split still runs for b, and must not overwrite the a that is given.
  const Model part = Extract(model, {{"a", Type::kFloat}}, {"y"});
  const Tensors feed = {{"x", FloatTensor({4}, {1, 2, 3, 4})}, {"a", FloatTensor({2}, {10, 20})}};
  CHECK(ValuesOf(RunModel(part, feed).at("y")) == std::vector<float>{13, 24});
}

TEST_CASE("a trace has the shape of every tensor, and the values of lists") {
  const Model model = ParseModel(R"(g (float[N, 3] x) => (int64[2] s) {
    p = MatMul(x, w)
    s = Shape(p)
  })",
                                 RandomTensors({{"w", {3, 7}}}));
  const Trace trace = TraceShapes(model, {{"x", RandomTensor({5, 3})}});
  CHECK(trace.at("p").shape == Shape{5, 7});
  CHECK(trace.at("w").shape == Shape{3, 7});
  CHECK(trace.at("s").values == Ints{5, 7});
}

TEST_CASE("integers of every width are stored as the runtime reads them") {
  const std::map<Type, std::vector<int32_t>> cases = {{Type::kInt4, {-8, 7, -1}},
                                                      {Type::kUint4, {15, 0, 9}},
                                                      {Type::kInt8, {-128, 127, -1}},
                                                      {Type::kUint16, {65535, 0, 256}}};
  for (const auto& [type, codes] : cases) {
    CAPTURE(NameOf(type));
    const Model model = ParseModel("g (float s) => (float[3] y) { y = DequantizeLinear(q, s) }",
                                   {{"q", Tensor::Integers(type, {3}, codes)}});
    CHECK(RunModel(model, {{"s", Tensor::Scalar(1)}}).at("y").ToInt64s() ==
          Ints(codes.begin(), codes.end()));
  }
}

}  // namespace
}  // namespace quantplan
