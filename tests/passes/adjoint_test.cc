#include "src/passes/adjoint.h"

#include <algorithm>
#include <cmath>

#include "src/base/matrix.h"
#include "src/base/text.h"
#include "src/passes/adjoint_rules.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// A graph that ends in y. Of its tensors, those named w... are random constants and the others are
// inputs. Those with a p in their names are positive.
struct Case {
  std::string body;
  Shapes shapes = {{"x", {2, 3, 4}}};
  int opset = kLeastOpset;
};

struct Built {
  Model model;
  Tensors feed;
  Adjoint adjoint;
};

Built Build(const Case& c) {
  Tensors constants, feed;
  Names declarations;
  for (const auto& [name, tensor] : RandomTensors(c.shapes, 1, 2)) {
    if (name.find('p') != std::string::npos) {
      for (float& value : tensor.floats()) value = std::abs(value) + 0.5F;
    }
    if (name[0] == 'w') AddTo(tensor.floats(), ValuesOf(tensor), -0.75F);  // Saturates no gate.
    (name[0] == 'w' ? constants : feed)[name] = tensor;
    if (name[0] != 'w') declarations.push_back("float[] " + name);
  }
  const Model model = ParseModel(
      std::format(R"(<ir_version: 10, opset_import: ["" : {}]> g ({}) => (float[] y) {})", c.opset,
                  Join(declarations), c.body),
      constants);
  return {model, feed, BuildAdjoint(model, TraceShapes(model, feed), {"y"}, NamesOf(model.inputs))};
}

// The gradient of sum(v * y) at one input, by central differences.
Tensor FiniteDifferences(const Built& built, const std::string& input, const Tensor& v) {
  constexpr float kStep = 1.0F / 512;
  const Session session(built.model, Session::Rewrites::kNone);
  Tensors feed = built.feed;
  const Tensor x = feed[input] = feed[input].Clone();
  Tensor gradient(Type::kFloat, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    const float centre = x.floats()[i];
    x.floats()[i] = centre + kStep;
    const Tensor change = session.Run(feed).at("y").Clone();
    x.floats()[i] = centre - kStep;
    AddTo(change.floats(), session.Run(feed).at("y").floats(), -1);
    x.floats()[i] = centre;
    gradient.floats()[i] = Dot(change.floats(), v.floats()) / (2 * kStep);
  }
  return gradient;
}

void CheckGradients(const Built& built) {
  const Adjoint& adjoint = built.adjoint;
  Names forward = {"y"};
  for (const Port& input : adjoint.model.inputs) {
    if (input.name != "y" && built.model.graph.Producer(input.name)) forward.push_back(input.name);
  }
  Tensors values = RunModel(Extract(built.model, {}, forward), built.feed);
  values.insert(built.feed.begin(), built.feed.end());
  const Tensor v = values[adjoint.cotangents.at("y")] = RandomTensor(values.at("y").shape(), 7);
  const Tensors gradients = Session(adjoint.model).Run(values);
  for (const auto& [input, output] : adjoint.gradients) {
    CAPTURE(input);
    const Tensor expected = FiniteDifferences(built, input, v);
    CHECK(LargestDifference(gradients.at(output), expected) <
          3e-3 * LargestMagnitude(expected.floats()));
  }
}

// clang-format off
std::vector<Case> ElementwiseCases() {
  std::vector<Case> cases = {
      {"<float a = {-1}, float b = {2}> { y = Clip(x, a, b) }"},
      {"<float b = {1}> { y = Clip(x, , b) }"},
      {"<float n = {3}> { y = Pow(x, n) }"},
      {"<int64 n = {2}> { y = Pow(x, n) }"},
      {"<float n = {-0.5}> { y = Pow(p, n) }", {{"p", {6}}}},
      {"{ y = Mul(x, x) }"},
      {"{ k = CastLike(w, x)  c = CastLike(x, w)  y = Mul(c, k) }", {{"x", {2, 3}}, {"w", {3}}}},
      {"{ y, mask = Dropout(x) }"},
      {"{ y = PRelu(x, w) }", {{"x", {2, 3, 4}}, {"w", {3, 1}}}},
      {"{ c = Less(a, b)  y = Where(c, a, b) }", {{"a", {4, 1}}, {"b", {2, 1, 3}}}},
  };
  for (const std::string op :
       {"Abs", "Cast <to = 1>", "Cos", "Elu <alpha = 0.7>", "Erf", "Exp", "Gelu",
        R"(Gelu <approximate = "tanh">)", "HardSigmoid", "HardSigmoid <alpha = 0.4, beta = 0.3>",
        "HardSwish", "Identity", "LeakyRelu <alpha = 0.2>", "Mish", "Neg", "Relu", "Sigmoid", "Sin",
        "Softplus", "Tanh"}) {
    cases.push_back({"{ y = " + op + " (x) }", {{"x", {40}}}});
  }
  for (const std::string op : {"Log", "Reciprocal", "Sqrt"}) {
    cases.push_back({"{ y = " + op + "(p) }", {{"p", {6}}}});
  }
  for (const std::string op : {"Add", "Div", "Max", "Min", "Mul", "Sub", "Sum"}) {
    cases.push_back({"{ y = " + op + "(x, p) }", {{"x", {3, 1, 4}}, {"p", {5, 1}}}});
  }
  return cases;
}

std::vector<Case> LayoutCases() {
  const Shapes image = {{"x", {2, 2, 4, 5}}};
  return {
      {"{ y = Concat <axis = -2> (a, b, a) }", {{"a", {2, 1, 3}}, {"b", {2, 4, 3}}}},
      {"<int64[3] k = {2, 3, 4}> { y = Expand(x, k) }", {{"x", {3, 1}}}},
      {"{ y = Flatten <axis = 2> (x) }"},
      {"<int64[2] k = {0, -1}> { y = Reshape(x, k) }"},
      {"{ k = Shape(x)  r = Relu(x)  y = Reshape(r, k) }"},
      {"<int64[1] k = {1}> { u = Unsqueeze(x, k)  y = Squeeze(u) }"},
      {"{ y = Transpose(x) }"},
      {"{ y = Transpose <perm = [1, 2, 0]> (x) }"},
      {"{ a, b, c = Split <axis = 1, num_outputs = 3> (x)  y = Mul(b, c) }"},
      {"<int64 i = {0}, int64 j = {-1}> { s = SplitToSequence <axis = 1, keepdims = 0> (x)"
       "  a = SequenceAt(s, i)  b = SequenceAt(s, j)  y = Mul(a, b) }"},
      {R"({ y = DepthToSpace <blocksize = 2, mode = "CRD"> (x) })", {{"x", {1, 8, 2, 3}}}},
      {"{ y = SpaceToDepth <blocksize = 2> (x) }", {{"x", {1, 2, 4, 2}}}},
      {"<int64[2, 2] k = {2, 0, -1, 2}> { y = Gather <axis = 1> (x, k) }"},
      {"<int64[1, 2, 2] k = {3, 3, 0, 1}> { y = GatherElements <axis = 2> (x, k) }"},
      {"<int64[3, 2] k = {1, 2, 0, 0, 1, 2}> { y = GatherND(x, k) }"},
      {"<int64[2, 1] k = {2, 0}> { y = ScatterND(x, k, u) }", {{"x", {4, 3}}, {"u", {2, 3}}}},
      {R"(<int64[2, 1] k = {2, 2}> { y = ScatterND <reduction = "add"> (x, k, u) })",
       {{"x", {4, 3}}, {"u", {2, 3}}}},
      {"<int64[6] k = {0, 1, 2, 1, 0, -1}, float c = {5}> { y = Pad(x, k, c) }"},
      {R"(<int64[2] k = {2, 1}, int64[1] a = {-1}> { y = Pad <mode = "reflect"> (x, k, , a) })"},
      {"<int64[1] a = {3}, int64[1] b = {0}, int64[1] c = {2}, int64[1] d = {-2}>"
       "{ y = Slice(x, a, b, c, d) }"},
      {"<int64[3] k = {1, 2, 3}> { y = Tile(x, k) }"},
      {"{ y = Trilu <upper = 0> (x) }"},
      {"{ y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x) }", image},
      {"{ y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x) }", image},
      {"{ y = MaxPool <kernel_shape = [2], dilations = [2]> (x) }"},
      {"<float[4] k = {1, 1, 2, 1.5}> { y = Resize(x, , k) }", image},
      {R"(<float[4] k = {1, 1, 2, 1.5}> { y = Resize <mode = "linear"> (x, , k) })", image},
      {R"(<float[4] k = {1, 1, 1, 0.2}> { y = Resize <mode = "linear"> (x, , k) })",
       {{"x", {1, 2, 2, 10}}}},
      {R"(<int64[4] k = {2, 2, 7, 3}> { y = Resize <mode = "cubic"> (x, , , k) })", image},
      {R"(<int64[4] k = {2, 2, 7, 9}> { y = Resize <mode = "linear",
          coordinate_transformation_mode = "align_corners"> (x, , , k) })", image},
      {R"(<float[8] r = {0, 0, 0, 0, 1, 1, 1.5, 1.5}, int64[4] k = {2, 2, 5, 5}>
          { y = Resize <coordinate_transformation_mode = "tf_crop_and_resize",
                        extrapolation_value = 3.0> (x, r, , k) })", image},
  };
}

std::vector<Case> LinearCases() {
  std::vector<Case> cases = {
      {"{ y = Conv <group = 2, pads = [1, 1, 1, 1]> (x, w) }", {{"x", {1, 4, 3, 3}}, {"w", {6, 2, 3, 3}}}},
      {"{ y = Conv <group = 2, strides = [2, 2]> (x, w) }", {{"x", {1, 2, 6, 5}}, {"w", {4, 1, 3, 3}}}},
      {"{ y = Conv <pads = [2, 0]> (x, w, wb) }", {{"x", {2, 2, 6}}, {"w", {3, 2, 3}}, {"wb", {3}}}},
      {"{ y = ConvTranspose <group = 2> (x, w) }", {{"x", {1, 4, 3, 3}}, {"w", {4, 3, 2, 2}}}},
      {"{ y = Gemm <alpha = 0.5, beta = 2.0> (a, b, c) }", {{"a", {2, 3}}, {"b", {3, 4}}, {"c", {4}}}},
      {"{ y = Gemm <transA = 1, transB = 1> (a, b) }", {{"a", {3, 2}}, {"b", {4, 3}}}},
      {"{ y = MatMul(a, b) }", {{"a", {2, 1, 3, 4}}, {"b", {3, 4, 2}}}},
      {"{ y = MatMul(a, b) }", {{"a", {4}}, {"b", {3, 4, 2}}}},
      {"{ y = MatMul(a, b) }", {{"a", {2, 3, 4}}, {"b", {4}}}},
      {"{ y = DFT(x) }", {{"x", {2, 6, 2}}}},
      {"{ y = DFT <inverse = 1> (x) }", {{"x", {2, 8, 2}}}},
      {"<int64 a = {1}> { y = DFT <onesided = 1> (x, , a) }", {{"x", {1, 8, 3, 1}}}},
  };
  for (const std::string window :
       {"strides = [2, 3], pads = [1, 0, 2, 1]", "dilations = [2, 1], pads = [2, 0, 1, 1]",
        "pads = [3, 3, 4, 2]", R"(auto_pad = "SAME_UPPER", strides = [2, 2])",
        R"(auto_pad = "SAME_LOWER")"}) {
    cases.push_back({"{ y = Conv <" + window + "> (x, w) }", {{"x", {1, 2, 6, 7}}, {"w", {3, 2, 3, 2}}}});
  }
  for (const std::string window :
       {"strides = [2, 2], pads = [1, 0, 1, 1], output_padding = [1, 0]",
        R"(auto_pad = "SAME_UPPER", strides = [2, 2])", "dilations = [2, 1]"}) {
    cases.push_back({"{ y = ConvTranspose <" + window + "> (x, w) }",
                     {{"x", {1, 2, 3, 4}}, {"w", {2, 3, 3, 2}}}});
  }
  for (const std::string window :
       {"[5, 6]", "[2, 2], strides = [2, 2]", "[3, 3], pads = [1, 1, 1, 1]",
        "[3, 3], pads = [1, 1, 1, 1], strides = [2, 2], count_include_pad = 1",
        "[2, 3], strides = [2, 2], ceil_mode = 1", "[2, 2], dilations = [2, 2]",
        R"([3, 3], strides = [2, 2], auto_pad = "SAME_UPPER")"}) {
    cases.push_back({"{ y = AveragePool <kernel_shape = " + window + "> (x) }", {{"x", {1, 2, 5, 6}}}});
  }
  return cases;
}

std::vector<Case> ReductionCases() {
  const Shapes normed = {{"x", {2, 4, 3}}, {"wa", {4}}, {"wb", {4}}, {"wm", {4}}, {"wp", {4}}};
  std::vector<Case> cases = {
      {"{ y = BatchNormalization <epsilon = 0.1> (x, wa, wb, wm, wp) }", normed},
      {"{ y = InstanceNormalization <epsilon = 0.1> (x, wa, wb) }", normed},
      {"{ y = GroupNormalization <num_groups = 2> (x, wa, wb) }", normed},
      {"{ y = LayerNormalization(x, w) }", {{"x", {2, 3, 4}}, {"w", {4}}}},
      {"{ y = LayerNormalization <axis = 1> (x, w, w) }", {{"x", {2, 3, 4}}, {"w", {3, 4}}}},
      {"{ y = RMSNormalization <epsilon = 0.1> (x, w) }", {{"x", {2, 3, 4}}, {"w", {4}}}, 23},
      {"{ y = GlobalAveragePool(x) }"},
      {"{ y = GlobalMaxPool(x) }"},
      {"<int64 a = {1}> { y = CumSum(x, a) }"},
      {"<int64 a = {-1}> { y = CumSum <exclusive = 1, reverse = 1> (x, a) }"},
      {"<int64[1] k = {2}> { y, at = TopK <axis = 1> (x, k) }"},
      {"{ n = RandomNormalLike(x)  u = RandomUniformLike(x)  y = Sum(x, n, u) }"},
      {"{ y = Softmax(x) }"},
      {"{ y = LogSoftmax <axis = 1> (x) }"},
  };
  for (const std::string op : {"L2", "Max", "Mean", "Min", "Sum", "SumSquare"}) {
    cases.push_back({"{ y = Reduce" + op + "(x) }", {{"x", {2, 3}}}});
    cases.push_back({"<int64[2] k = {0, -1}> { y = Reduce" + op + " <keepdims = 0> (x, k) }"});
  }
  return cases;
}

std::vector<Case> RecurrentCases() {
  const auto shapes = [](int64_t directions) {
    return Shapes{{"x", {4, 2, 5}}, {"w", {directions, 12, 5}}, {"wr", {directions, 12, 3}},
                  {"wb", {directions, 24}}, {"h", {directions, 2, 3}}, {"c", {directions, 2, 3}}};
  };
  return {
      {"{ y = LSTM <hidden_size = 3> (x, w, wr) }", {{"x", {4, 2, 5}}, {"w", {1, 12, 5}}, {"wr", {1, 12, 3}}}},
      {R"({ "", y = LSTM <hidden_size = 3, direction = "reverse"> (x, w, wr, wb, , h, c) })", shapes(1)},
      {R"({ all, last, cell = LSTM <hidden_size = 3, direction = "bidirectional"> (x, w, wr, wb, , h, c)
            both = Mul(last, cell)  y = Add(all, both) })", shapes(2)},
  };
}
// clang-format on

TEST_CASE("every rule of differentiation has a case, and matches finite differences") {
  std::set<std::string> tested;
  for (const auto& cases :
       {ElementwiseCases(), LayoutCases(), LinearCases(), ReductionCases(), RecurrentCases()}) {
    for (const Case& c : cases) {
      CAPTURE(c.body);
      CHECK_NOTHROW([&] {
        const Built built = Build(c);
        CHECK(built.adjoint.gradients.size() == built.feed.size());
        CheckGradients(built);
        for (const Node& node : built.model.graph.nodes()) tested.insert(node.op);
      }());
    }
  }
  for (const auto& [op, rule] : adjoint::AllRules()) {
    CAPTURE(op);
    CHECK(tested.contains(op));
  }
}

TEST_CASE("an operator without a rule blocks what is behind it, and nothing else") {
  const Built built = Build({"{ r = Relu(a)  s = Sinh(r)  t = Mul(a, b)  y = Add(s, t) }",
                             {{"a", {5}}, {"b", {5}}, {"unread", {5}}}});
  CHECK(built.adjoint.blocked == std::map<std::string, std::string>{{"a", "Sinh"}});
  CHECK(built.adjoint.gradients.size() == 1);
  CheckGradients(built);
}

TEST_CASE("a form of an operator that its rule does not cover is reported too") {
  const Shapes lstm = {{"x", {4, 1, 5}}, {"w", {1, 12, 5}}, {"wr", {1, 12, 3}}};
  const std::map<std::string, Case> cases = {
      {"Conv", {"{ y = Conv(x, k) }", {{"x", {1, 2, 4}}, {"k", {3, 2, 2}}}}},
      {"Cast", {"{ h = Cast <to = 11> (x)  y = Cast <to = 1> (h) }"}},
      {"LSTM", {"{ y = LSTM <hidden_size = 3, clip = 0.5> (x, w, wr) }", lstm}},
      {"LayerNormalization",
       {"{ n, mean = LayerNormalization(x, w)  y = Add(n, mean) }", {{"x", {2, 4}}, {"w", {4}}}}},
      {"If", {R"(<bool c = {1}> { y = If (c) <then_branch = a () => (float[] t) { t = Neg(x) },
                                              else_branch = b () => (float[] e) { e = Abs(x) }> })"}},
  };
  for (const auto& [op, c] : cases) {
    CAPTURE(op);
    CHECK(Build(c).adjoint.blocked["x"] == op);
  }
}

TEST_CASE("a deep backward graph is right, and most of its comparisons wait for another node") {
  constexpr int kDepth = 400;
  std::string body = "{ t0 = Identity(x)";
  for (int i = 1; i <= kDepth; ++i) body += std::format("  t{} = Relu(t{})", i, i - 1);
  const Built built = Build({body + std::format("  y = Neg(t{}) }}", kDepth), {{"x", {6}}}});

  CheckGradients(built);
  const Graph& graph = built.adjoint.model.graph;
  const auto waits_for_none = [&](const Node& node) {
    return std::ranges::none_of(node.inputs, [&](const auto& t) { return graph.Producer(t); });
  };
  CHECK(std::ranges::count_if(graph.nodes(), waits_for_none) < 260);
}

}  // namespace
}  // namespace quantplan
