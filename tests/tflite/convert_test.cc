// The truth here is ONNX Runtime's run of the source, which the lowered result must match.
#include "src/formats/tflite/from_onnx/convert.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <format>
#include <random>

#include "src/base/text.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/lower.h"
#include "src/passes/fold.h"
#include "tests/support/models.h"

namespace quantplan::tflite::convert_test {
namespace {

// A model from x to y. Its nodes may use the constants below by name.
Model SourceModel(const Shape& input, const std::string& nodes, const Shapes& weights = {}) {
  Tensors constants = RandomTensors(weights, 1, 0.3F);
  constants.merge(RandomTensors({{"w1", {4, 4, 1, 1}}, {"w3", {4, 4, 3, 3}}, {"b", {4}}}, 2, 0.3F));
  for (const int64_t n : {0, 1, 2, 3, 6}) {
    constants[std::format("f{}", n)] = Tensor::Scalar(static_cast<float>(n));
    constants[std::format("i{}", n)] = Tensor::Int64s({n});
  }
  Model model = ParseModel(std::format("g (float[N, {}] x) => (float[] y) {{ {} }}",
                                       Join(Shape(input.begin() + 1, input.end())), nodes),
                           constants);
  FoldConstants(model);
  return model;
}

std::string List(const std::string& name, const Ints& values) {
  return std::format(" {} = Constant<value_ints = [{}]>() ", name, Join(values));
}

void CheckSameResult(const Model& source, const Converted& converted, const Shape& input) {
  const auto as_in_file = [&](const Tensors& tensors, const std::string& name) {
    const Tensor& tensor = tensors.at(name);
    return converted.channels_last.contains(name) ? Permuted(tensor, {0, 2, 3, 1}) : tensor;
  };
  const Tensors feed = RandomTensors({{"x", input}}, 7);
  const Tensor wanted = as_in_file(RunModel(source, feed), "y");

  const Subgraph graph = ParseFile(SerializeFile(converted.file)).graphs[0];
  Model lowered = Lower(graph).model;
  lowered.inputs[0].shape->at(0) = -1;
  const Tensor got = RunModel(lowered, {{"x", as_in_file(feed, "x")}}).at("y");

  const double largest = LargestDifference(wanted, Tensor(Type::kFloat, wanted.shape()));
  CHECK(LargestDifference(got, wanted) <= 1e-4 * (1 + largest));
  if (input[0] == 1) CHECK(graph.tensors[graph.outputs[0]].Sizes() == wanted.shape());
}

// Also with a larger batch than the sample's, as a simulation is run.
Converted ConvertAndCheck(const Shape& input, const std::string& nodes,
                          const Shapes& weights = {}) {
  CAPTURE(nodes);
  const Model source = SourceModel(input, nodes, weights);
  Converted converted = ConvertOnnx(source, RandomTensors({{"x", input}}));
  REQUIRE(Join(converted.obstacles) == "");
  Shape batch = input;
  batch[0] = 3;
  CheckSameResult(source, converted, input);
  CheckSameResult(source, converted, batch);
  return converted;
}

std::string OperatorsOf(const Converted& converted) {
  Names names;
  for (const Operator& op : converted.file.graphs[0].operators) names.push_back(op.Name());
  return Join(names, " ");
}

// The operators that the nodes become, when they read t, the result of a convolution.
std::string AfterConvolution(const std::string& nodes, const Shapes& weights = {}) {
  const std::string operators =
      OperatorsOf(ConvertAndCheck({1, 4, 8, 6}, "t = Conv(x, w1) " + nodes, weights));
  return operators.substr(std::min(operators.size(), std::string("CONV_2D ").size()));
}

TEST_CASE("a convolution gets a PAD only where SAME would place its windows elsewhere") {
  CHECK(AfterConvolution("y = Conv<pads = [1, 1, 1, 1]>(t, w3)") == "CONV_2D");
  CHECK(AfterConvolution("y = Conv<pads = [0, 0, 1, 1], strides = [2, 2]>(t, w3)") == "CONV_2D");
  CHECK(AfterConvolution("y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(t, w3, b)") ==
        "PAD CONV_2D");
  CHECK(AfterConvolution("y = Conv<group = 2, dilations = [2, 1]>(t, w)", {{"w", {6, 2, 3, 3}}}) ==
        "CONV_2D");
  CHECK(AfterConvolution("y = Conv<group = 4>(t, w)", {{"w", {8, 1, 3, 2}}}) ==
        "DEPTHWISE_CONV_2D");
}

TEST_CASE("a transposed convolution is cut to size") {
  CHECK(AfterConvolution("y = ConvTranspose<strides = [2, 2], pads = [0, 0, 1, 1]>(t, w3, b)") ==
        "TRANSPOSE_CONV");
  CHECK(AfterConvolution("y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], "
                         "output_padding = [1, 1]>(t, w3)") == "TRANSPOSE_CONV SLICE");
}

TEST_CASE("a pool's padding neither wins a maximum nor miscounts a mean") {
  const std::string window = "<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]";
  CHECK(AfterConvolution("r = Relu(t) y = MaxPool" + window + ">(r)") == "RELU PAD MAX_POOL_2D");
  CHECK(AfterConvolution("y = MaxPool" + window + ">(t)") == "MIRROR_PAD MAX_POOL_2D");
  CHECK(AfterConvolution("y = MaxPool<kernel_shape = [3, 3], pads = [2, 0, 0, 0]>(t)") ==
        "SLICE CONCATENATION MAX_POOL_2D");
  CHECK(AfterConvolution("y = AveragePool" + window + ", count_include_pad = 1>(t)") ==
        "PAD AVERAGE_POOL_2D");
  CHECK(AfterConvolution("y = AveragePool" + window + ", ceil_mode = 1>(t)") ==
        "PAD AVERAGE_POOL_2D MUL");
}

TEST_CASE("activations that are spelt out become one operator, and look-alikes do not") {
  const std::string gate = "a = Add(t, f3) c = Clip(a, f0, f6) ";
  CHECK(AfterConvolution(gate + "m = Mul(t, c) y = Div(m, f6)") == "HARD_SWISH");
  CHECK(AfterConvolution(gate + "m = Div(c, f6) y = Mul(m, t)") == "HARD_SWISH");
  CHECK(AfterConvolution(gate + "m = Mul(t, c) y = Div(m, f3)") == "ADD RELU6 MUL MUL");
  CHECK(AfterConvolution("h = HardSigmoid<alpha = 0.166667>(t) y = Mul(t, h)") == "HARD_SWISH");
  CHECK(AfterConvolution("h = HardSigmoid(t) y = Mul(t, h)") == "MUL ADD RELU6 MUL MUL");
  CHECK(AfterConvolution("r = Sqrt(f2) d = Div(t, r) e = Erf(d) a = Add(e, f1) m = Mul(t, a) "
                         "y = Div(m, f2)") == "GELU");
}

TEST_CASE("moves between channels and space need no change of layout") {
  CHECK(AfterConvolution("y = SpaceToDepth<blocksize = 2>(t)") == "SPACE_TO_DEPTH");
  const Shapes wide = {{"w", {8, 4, 1, 1}}};
  const std::string crd = R"(y = DepthToSpace<blocksize = 2, mode = "CRD">(r))";
  CHECK(AfterConvolution("r = Conv(t, w) " + crd, wide) == "CONV_2D DEPTH_TO_SPACE");
  CHECK(AfterConvolution("c = Conv(t, w) r = Relu(c) " + crd, wide) ==
        "CONV_2D RELU RESHAPE TRANSPOSE RESHAPE DEPTH_TO_SPACE");
  CHECK(AfterConvolution(List("s", {-1, 2, 2, 2, 8, 6}) + List("u", {-1, 2, 16, 12}) +
                             "c = Conv(t, w) r = Reshape(c, s) "
                             "p = Transpose<perm = [0, 1, 4, 2, 5, 3]>(r) y = Reshape(p, u)",
                         wide) == "CONV_2D DEPTH_TO_SPACE");
  CHECK(AfterConvolution(List("s", {-1, 2, 4, 8, 6}) + List("u", {-1, 8, 8, 6}) +
                             "c = Conv(t, w) r = Reshape(c, s) "
                             "p = Transpose<perm = [0, 2, 1, 3, 4]>(r) y = Reshape(p, u)",
                         wide) == "CONV_2D RESHAPE TRANSPOSE RESHAPE");
}

TEST_CASE("heads read an image as it lies in memory") {
  CHECK(AfterConvolution("f = Flatten(t) y = Gemm(f, w)", {{"w", {192, 5}}}) ==
        "RESHAPE FULLY_CONNECTED");
  CHECK(AfterConvolution(List("s", {0, -1, 2}) +
                         "p = Transpose<perm = [0, 2, 3, 1]>(t) y = Reshape(p, s)") == "RESHAPE");
  CHECK(AfterConvolution(List("s", {-1, 2, 2, 8, 6}) +
                         "r = Reshape(t, s) y = Transpose<perm = [0, 3, 4, 1, 2]>(r)") ==
        "RESHAPE");
}

TEST_CASE("a transpose of many axes is done in steps") {
  const std::string operators =
      AfterConvolution(List("s", {-1, 2, 2, 2, 4, 2, 3}) +
                       "r = Reshape(t, s) y = Transpose<perm = [0, 6, 5, 4, 3, 2, 1]>(r)");
  CHECK(operators.find("TRANSPOSE") != operators.rfind("TRANSPOSE"));
}

TEST_CASE("no RESHAPE lies between convolutions of one axis") {
  const Converted converted = ConvertAndCheck(
      {1, 9, 4},
      "p = Transpose<perm = [0, 2, 1]>(x) c = Conv<pads = [1, 1]>(p, w) r = Relu(c) "
      "d = Conv(r, w) a = MaxPool<kernel_shape = [2]>(d) y = ReduceMean<keepdims = 0>(a, i2)",
      {{"w", {4, 4, 3}}});
  CHECK(OperatorsOf(converted) == "RESHAPE CONV_2D RELU CONV_2D MAX_POOL_2D MEAN");
}

TEST_CASE("the transpose goes where the tensor is smallest") {
  const Converted converted = ConvertAndCheck(
      {1, 4, 8, 6},
      "t = Conv(x, w1) s = Slice(t, i0, i2, i3) c = Concat<axis = 1>(s, s, s) y = Softmax(c)");
  CHECK(OperatorsOf(converted) == "CONV_2D SLICE TRANSPOSE CONCATENATION SOFTMAX");
  CHECK(converted.channels_last == std::set<std::string>{"x"});
}

TEST_CASE("ports keep the source's layout unless the other saves a move") {
  CHECK(ConvertAndCheck({1, 4, 4, 4}, "y = Relu(x)").channels_last.empty());
  const Converted converted =
      ConvertAndCheck({1, 4, 4, 4},
                      "r = Relu(x) p = Transpose<perm = [0, 3, 1, 2]>(r) c = Conv(p, w1) "
                      "y = Transpose<perm = [0, 2, 3, 1]>(c)");
  CHECK(OperatorsOf(converted) == "RELU CONV_2D");
  CHECK(converted.channels_last.empty());
  CHECK(converted.aliases == std::map<std::string, std::string>{{"c", "y"}, {"p", "r"}});
}

TEST_CASE("the file has the source's names, and shares what the source shares") {
  const Converted converted = ConvertAndCheck(
      {1, 4, 8, 6},
      "[first] c = Conv<pads = [2, 0, 0, 0]>(x, w3) d = Identity(c) [second] y = Conv(d, w3)");
  const Subgraph& graph = converted.file.graphs[0];
  REQUIRE(OperatorsOf(converted) == "PAD CONV_2D CONV_2D");
  const Operator& first = graph.operators[1];
  CHECK(first.label == "first");
  CHECK(graph.operators[2].label == "second");
  CHECK(graph.tensors[first.outputs[0]].name == "c");
  CHECK(graph.tensors[first.inputs[1]].name == "w3");
  CHECK(graph.operators[2].inputs[1] == first.inputs[1]);
  CHECK(converted.aliases == std::map<std::string, std::string>{{"d", "c"}});
  CHECK(converted.file.signatures.at(0).key == "serving_default");
  CHECK(converted.file.signatures[0].outputs.at(0)->name == "y");
  CHECK(converted.file.metadata.at(0).second.size() == 16);
}

TEST_CASE("an output that is only its input gets a tensor of its own") {
  CHECK(OperatorsOf(ConvertAndCheck({1, 5}, "y = Identity(x)")) == "RESHAPE");
}

TEST_CASE("sizes that are computed from shapes are folded") {
  CHECK(AfterConvolution("s = Shape<start = 1, end = 2>(t) m = Neg(i1) "
                         "u = Concat<axis = 0>(i0, s, m) r = Reshape(t, u) "
                         "y = ReduceMax<keepdims = 0>(r, i2)") == "RESHAPE REDUCE_MAX");
}

TEST_CASE("types and parts that an exporter leaves to run time are fixed first") {
  const Shape input = {1, 4, 4, 4};
  const std::string whole =
      "two = Constant<value_int = 2>() three = Constant<value_int = 3>() "
      "last = Constant<value_int = -1>() ";
  for (const std::string& nodes :
       Names{List("n", {4}) + "z = CastLike(f1, x) bias = Expand(z, n) y = Conv(x, w1, bias)",
             "low = CastLike(i0, x) high = CastLike(two, x) c = Max(x, low) y = Min(c, high)",
             "s = SplitToSequence<axis = 1>(x, three) y = SequenceAt(s, last)",
             List("n", {1, 1, 2}) + "s = SplitToSequence<axis = -1>(x, n) y = SequenceAt(s, two)",
             "s = SplitToSequence<axis = 2>(x) y = SequenceAt(s, two)",
             "s = SplitToSequence<axis = 2, keepdims = 0>(x) y = SequenceAt(s, last)"}) {
    CAPTURE(nodes);
    const Model source = SourceModel(input, whole + nodes);
    const Tensors sample = RandomTensors({{"x", input}});
    Model fixed = source;

    FixTypesAndParts(fixed, sample);

    const Converted converted = ConvertOnnx(fixed, sample);
    REQUIRE(Join(converted.obstacles) == "");
    CheckSameResult(source, converted, input);
  }
}

TEST_CASE("every kind of obstacle is listed") {
  const Shape input = {1, 4, 4, 4};
  const Model model = SourceModel(input, R"(
      [tan_0] a = Tan(x)
      [tan_1] c = Tan(a)
      scales = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()
      [up] r = Resize<mode = "cubic">(c, "", scales)
      u = Unsqueeze(r, i2)
      [volume] y = Conv(u, w))",
                                  {{"w", {2, 4, 1, 1, 1}}});
  const Converted converted = ConvertOnnx(model, RandomTensors({{"x", input}}));
  CHECK(converted.obstacles == Names{"Tan (tan_0 and 1 more)", "Resize (up): its mode is cubic",
                                     "Conv (volume): it has 3 spatial axes"});
  CHECK(converted.file.graphs.empty());
}

// Each step takes {0} and perhaps {1} to {2}, all [N, 4, 4, 4], and may use an axis {3}. With
// axes of equal length, a mistaken layout shows only in the values.
const Names kSteps = {
    "{2} = Conv<pads = [1, 1, 1, 1]>({0}, w3, b)",
    "{2} = Conv({0}, w1)",
    "{2} = ConvTranspose<pads = [2, 1, 0, 1]>({0}, w3)",
    "{2} = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>({0})",
    "{2} = Transpose<perm = [0, 2, 3, 1]>({0})",
    "{2} = Transpose<perm = [0, 3, 1, 2]>({0})",
    "{2} = Transpose<perm = [0, 3, 2, 1]>({0})",
    "{2} = Add({0}, {1})",
    "{2} = Max({0}, {1}, row)",
    "{2} = Sub(column, {0})",
    "{2} = PRelu({0}, channel)",
    "{2} = Clip({0}, f0, f1)",
    "{2} = Elu<alpha = 0.5>({0})",
    "{2} = Gelu<approximate = \"tanh\">({0})",
    "{2}a = Abs({1}) {2}b = Add({2}a, f1) {2}c = Sqrt({2}b) {2} = Div({0}, {2}c)",
    "{2}a = Tanh({0}) {2} = Pow({2}a, f3)",
    "{2}a = Exp(b) {2} = BatchNormalization({0}, b, row, b, {2}a)",
    "{2} = InstanceNormalization<epsilon = 0.1>({0}, b, row)",
    "{2} = LayerNormalization<axis = {3}, epsilon = 0.1>({0}, row, b)",
    "{2} = Softmax<axis = {3}>({0})",
    "{2} = MatMul({0}, matrix)",
    "{2}a = Tanh({0}) {2} = MatMul({2}a, {1})",
    "{2}a = ReduceMean({1}, i{3}) {2} = Mul({0}, {2}a)",
    "{2}a = ReduceMax<keepdims = 0>({1}, i{3}) {2}b = Unsqueeze({2}a, i2) {2} = Add({0}, {2}b)",
    "{2}a = Concat<axis = {3}>({0}, {1}) {2} = Slice({2}a, i2, i6, i{3})",
    "{2}a, {2}b = Split<axis = {3}, num_outputs = 2>({0}) {2} = Concat<axis = {3}>({2}b, {2}a)",
    "{2} = Slice({0}, back, far, i{3}, back)",
    "{2} = Gather<axis = {3}>({0}, picks)",
    "{2}a = Gather<axis = {3}>({0}, i1) {2} = Expand({2}a, cube)",
    "{2} = Pad({0}, shift, f1, i{3})",
    "{2}a = Pad<mode = \"reflect\">({0}, both, \"\", i{3}) {2} = Slice({2}a, i2, i6, i{3})",
    "{2}a = Pad<mode = \"edge\">({0}, both, \"\", i{3}) {2} = Slice({2}a, i2, i6, i{3})",
    "{2}a = Resize({0}, \"\", twice) {2} = Conv<strides = [2, 2], pads = [1, 1, 0, 0]>({2}a, w3)",
    "{2}a = Resize<mode = \"linear\">({0}, \"\", twice) {2} = Conv<strides = [2, 2]>({2}a, w1)",
    "{2}a = DepthToSpace<blocksize = 2, mode = \"CRD\">({0}) {2} = Reshape({2}a, image)",
    "{2}a = Reshape({0}, line) {2}b = Conv<pads = [2, 0]>({2}a, taps) {2} = Reshape({2}b, image)",
    "{2}a = Reshape({0}, line) {2}b = Transpose<perm = [0, 2, 1]>({2}a) {2} = Reshape({2}b, image)",
    "{2}a = Flatten({0}) {2}b = Gemm<transB = 1>({2}a, dense) {2} = Reshape({2}b, image)",
};

TEST_CASE("random graphs compute what their sources do") {
  const Shapes weights = {{"row", {4}},       {"column", {4, 1}},  {"channel", {4, 1, 1}},
                          {"matrix", {4, 4}}, {"taps", {4, 4, 3}}, {"dense", {64, 64}}};
  const std::string lists = List("back", {-1}) + List("far", {-9}) + List("picks", {2, -1, 0, 0}) +
                            List("cube", {4, 4, 4}) + List("shift", {1, -1}) +
                            List("both", {1, 2}) + List("line", {-1, 4, 16}) +
                            List("image", {-1, 4, 4, 4}) +
                            "twice = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>() ";
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::string nodes = lists;
    Names tensors = {"x"};
    for (int i = 0; i < 6; ++i) {
      const std::string& step = kSteps[random() % kSteps.size()];
      const std::string other = tensors[random() % tensors.size()];
      const std::string result = i == 5 ? "y" : std::format("t{}", i);
      const auto axis = 1 + random() % 3;
      nodes +=
          std::vformat(step, std::make_format_args(tensors.back(), other, result, axis)) + "\n";
      tensors.push_back(result);
    }
    ConvertAndCheck({1, 4, 4, 4}, nodes, weights);
  }
}

}  // namespace
}  // namespace quantplan::tflite::convert_test
