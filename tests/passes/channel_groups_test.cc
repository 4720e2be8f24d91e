#include "src/passes/channel_groups.h"

#include <doctest/doctest.h>

#include <cmath>

#include "src/base/matrix.h"
#include "src/passes/analyze.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// Divides every group of a graph from x to y by a random factor, checks in the runtime that y is as
// it was, and returns how many groups there are.
int RescaledGroups(const std::string& body, const Shape& input = {2, 3, 4, 4},
                   Editable editable = Editable::kGraph, const std::string& outputs = "float[] y") {
  CAPTURE(body);
  const Tensors constants = RandomTensors({{"w", {4, 3, 1, 1}},
                                           {"w2", {4, 3, 1, 1}},
                                           {"b", {4}},
                                           {"v", {4, 4, 3, 3}},
                                           {"v2", {4, 4, 1, 1}},
                                           {"wide", {2, 8, 1, 1}},
                                           {"halves", {6, 2, 1, 1}},
                                           {"each", {8, 1, 3, 3}},
                                           {"up", {4, 3, 2, 2}},
                                           {"k", {4, 1, 1}},
                                           {"gain", {4}},
                                           {"shift", {4}},
                                           {"m", {4, 4}},
                                           {"m2", {4, 4}},
                                           {"flat", {64, 5}}},
                                          1);
  const std::string header = "g (float" + ShapeText(input) + " x) => (" + outputs + ") ";
  Model model = ParseModel(header + body, constants);
  const Tensors feed = {{"x", RandomTensor(input, 2)}};
  const Tensors expected = RunModel(model, feed);
  Trace trace = TraceShapes(model, feed);
  Structure structure = Analyze(model, trace, 1, {});
  FitToTarget(model, FindTarget("generic"), 0, structure);

  const ChannelGroups groups = FindChannelGroups(model, trace, structure, editable);
  std::vector<float> factors = ValuesOf(RandomTensor({groups.count + 1}, 3));
  for (float& factor : factors) factor = std::exp(factor);
  RescaleChannels(groups, factors, structure, model, trace);

  for (const auto& [name, values] : RunModel(model, feed)) {
    const Tensor& want = expected.at(name);
    CHECK(LargestDifference(values, want) < 1e-5 * LargestMagnitude(want.floats()));
  }
  return groups.count;
}

// `between` leads from the four channels of c to those of a.
int GroupsThrough(const std::string& between, const std::string& constants = "float zero = {0}") {
  return RescaledGroups("<" + constants + "> { c = Conv(x, w, b) " + between +
                        " y = Conv <pads = [1, 1, 1, 1]> (a, v) }");
}

TEST_CASE("a channel's factor passes through positively homogeneous operators") {
  for (const char* between :
       {"a = Relu(c)", "a = LeakyRelu(c)", "a = PRelu(c, k)", "a = Clip(c, zero)",
        "a = MaxPool <kernel_shape = [2, 2]> (c)", "a = GlobalAveragePool(c)",
        "r = Relu(c)  a = Add(r, c)", "r = Relu(c)  a = Sub(r, k)",
        "d = Conv(x, w2)  a = Add(c, d)", "d = Conv(x, w2)  a = Concat <axis = 2> (c, d)",
        "d = Conv(x, w2)  gate = Sigmoid(d)  a = Mul(gate, c)",
        "t = Transpose <perm = [0, 2, 3, 1]> (c)  a = Transpose <perm = [0, 3, 1, 2]> (t)"})
    CHECK(GroupsThrough(between) == 4);
  CHECK(GroupsThrough("a = ReduceMean(c, axes)", "int64[1] axes = {-1}") == 4);
  CHECK(GroupsThrough("a = Pad(c, pads)", "int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}") == 4);
  CHECK(GroupsThrough("a = Resize(c, , by)", "float[4] by = {1, 1, 2, 2}") == 4);
  CHECK(GroupsThrough("a = Slice(c, s, e, e)", "int64[1] s = {0}, int64[1] e = {2}") == 4);
  CHECK(GroupsThrough("r = Relu(c)  a = Mul(r, k)") == 8);
}

TEST_CASE("a channel keeps its scale where a factor would change the outputs") {
  for (const char* between : {"a = Sigmoid(c)", "a = Mul(c, c)", "s = Sigmoid(c)  a = Mul(c, s)",
                              "s = Tanh(c)  a = Add(c, s)", "d = Conv(x, w)  a = Add(c, d)",
                              "a = Transpose <perm = [0, 2, 1, 3]> (c)",
                              "r = Conv <pads = [1, 1, 1, 1]> (c, v)  a = Relu(r)"})
    CHECK(GroupsThrough(between) == 0);
  CHECK(GroupsThrough("a = Clip(c, zero, six)", "float zero = {0}, float six = {6}") == 0);
  CHECK(GroupsThrough("a = Add(c, one)", "float one = {1}") == 0);
  CHECK(GroupsThrough("a = Pad(c, pads, one)",
                      "float one = {1}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}") == 0);
  CHECK(GroupsThrough("a = Slice(c, back, end, axis, back)",
                      "int64[1] back = {-1}, int64[1] end = {-9}, int64[1] axis = {1}") == 0);
  CHECK(RescaledGroups("{ c = Conv(x, w, b)  a = Relu(c)  y = Conv(a, v) }", {2, 3, 4, 4},
                       Editable::kGraph, "float[] y, float[] a") == 0);
  CHECK(RescaledGroups("{ c = Conv(x, v2)  a = Add(c, x)  y = Conv(a, v) }", {2, 4, 4, 4}) == 0);
}

TEST_CASE("every kind of layer takes up its channels' factors") {
  const auto groups = [](const std::string& rest, const std::string& constants = "") {
    return RescaledGroups(constants + " { c = Conv(x, w, b)  a = Relu(c) " + rest + " }");
  };
  CHECK(groups("y = Conv <group = 2> (a, halves)") == 4);
  CHECK(groups("d = Conv <group = 4> (a, each)  y = Conv(d, wide)") == 12);
  CHECK(groups("u = ConvTranspose(a, up)  y = Conv(u, w2)") == 7);
  CHECK(groups("u = ConvTranspose <group = 2> (a, up)  y = Conv <group = 3> (u, halves)") == 10);
  CHECK(groups("r = Conv(a, v2)  s = Add(r, a)  y = Conv(s, v)") == 4);
  CHECK(groups("d = Conv(a, v2)  j = Concat <axis = 1> (a, d)  y = Conv(j, wide)") == 8);
  CHECK(groups("p = Pad(a, pads)  y = Conv(p, wide)",
               "<int64[8] pads = {0, 1, 0, 0, 0, 3, 0, 0}>") == 8);
  CHECK(groups("f = Flatten(a)  y = Gemm(f, flat)") == 4);
  CHECK(groups("t = Transpose <perm = [0, 2, 3, 1]> (a)  f = Flatten(t)  y = MatMul(f, flat)") ==
        4);
  CHECK(RescaledGroups(
            "{ p = MatMul(x, m)  s = Add(p, b)  a = Relu(s)  y = Gemm <transB = 1> (a, m2) }",
            {3, 4}, Editable::kLayers) == 4);
}

TEST_CASE("a norm's weights divide its channels, or else a new Mul does") {
  const std::string norm = "{ n = LayerNormalization(x, gain, shift)  y = MatMul(n, m) }";
  CHECK(RescaledGroups(norm, {2, 3, 4}, Editable::kConstants) == 4);
  CHECK(RescaledGroups(norm, {2, 3, 4}, Editable::kLayers) == 0);
  const std::string squashed = "{ t = Tanh(x)  y = MatMul(t, m) }";
  CHECK(RescaledGroups(squashed, {2, 3, 4}, Editable::kGraph) == 4);
  CHECK(RescaledGroups(squashed, {2, 3, 4}, Editable::kConstants) == 0);
}

}  // namespace
}  // namespace quantplan
