#include <algorithm>
#include <cmath>

#include "src/base/text.h"
#include "src/passes/analyze.h"
#include "src/passes/fold.h"
#include "src/passes/weight_layout.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// A graph from x to y. The constant named var is positive.
Model Parse(const std::string& body, const Shapes& constant_shapes) {
  Tensors constants = RandomTensors(constant_shapes, 1);
  if (constants.contains("var")) {
    for (float& value : constants["var"].floats()) value = std::abs(value);
  }
  return ParseModel("g (float[] x) => (float[] y) " + body, constants);
}

void CheckSameOutput(const Model& before, const Model& after, const Tensors& feed) {
  const Tensor expected = RunModel(before, feed).at("y");
  CHECK(LargestDifference(RunModel(after, feed).at("y"), expected) <
        1e-5 * LargestMagnitude(expected.floats()));
}

// Checks that folding keeps the output, and returns the operators that are left.
std::string Fold(const std::string& body, const Shape& input, const Shapes& constants) {
  CAPTURE(body);
  const Model source = Parse(body, constants);
  Model folded = source;
  FoldConstants(folded);
  NormalizeLayers(folded);
  FoldAffine(folded);
  CheckSameOutput(source, folded, {{"x", RandomTensor(input, 2)}});
  Names ops;
  for (const Node& node : folded.graph.nodes()) ops.push_back(node.op);
  return Join(ops, " ");
}

TEST_CASE("what depends on constants alone is computed once") {
  CHECK(Fold("{ k = Constant <value_ints = [4, 3]> ()  r = Reshape(w, k)  t = Transpose(r)"
             "  y = MatMul(x, t) }",
             {2, 3}, {{"w", {12}}}) == "MatMul");
  CHECK(Fold("<int64 i = {1}> { s = SplitToSequence(w)  a = SequenceAt(s, i)  y = Add(x, a) }",
             {2, 3}, {{"w", {2, 3}}}) == "Add");
  CHECK(Fold("{ n = RandomNormalLike <seed = 1.0> (w)  y = Add(x, n) }", {3}, {{"w", {3}}}) ==
        "RandomNormalLike Add");
}

TEST_CASE("batch norm folds into the layer before it") {
  const auto fold = [](const std::string& layer, const Shape& input, const Shape& weights) {
    return Fold("{ c = " + layer + " y = BatchNormalization <epsilon = 0.1> (c, g, h, m, var) }",
                input,
                {{"w", weights}, {"b", {4}}, {"g", {4}}, {"h", {4}}, {"m", {4}}, {"var", {4}}});
  };
  CHECK(fold("Conv(x, w, b)", {2, 3, 5, 5}, {4, 3, 3, 3}) == "Conv");
  CHECK(fold("Conv <group = 2> (x, w)", {2, 6, 5}, {4, 3, 3}) == "Conv");
  CHECK(fold("ConvTranspose(x, w, b)", {2, 3, 5, 5}, {3, 4, 2, 2}) == "ConvTranspose");
  CHECK(fold("Gemm <alpha = 0.5, beta = 3.0> (x, w, b)", {2, 3}, {3, 4}) == "Gemm");
  CHECK(fold("Gemm <transB = 1, beta = 0.0> (x, w)", {2, 3}, {4, 3}) == "Gemm");
  CHECK(fold("ConvTranspose <group = 2> (x, w, b)", {1, 4, 3, 3}, {4, 2, 2, 2}) ==
        "ConvTranspose BatchNormalization");
}

TEST_CASE("a product or sum folds only if it has one constant a channel") {
  const auto fold = [](const Shape& constant) {
    return Fold("{ c = Conv(x, w)  m = Mul(k, c)  y = Add(m, k) }", {1, 2, 3, 3},
                {{"w", {3, 2, 1, 1}}, {"k", constant}});
  };
  CHECK(fold({}) == "Conv");
  CHECK(fold({3, 1, 1}) == "Conv");
  CHECK(fold({1, 3, 1, 1}) == "Conv");
  CHECK(fold({3}) == "Conv Mul Add");
  CHECK(fold({3, 1, 1, 1}) == "Conv Mul Add");
  CHECK(fold({1, 1, 1, 1, 1}) == "Conv Mul Add");
}

TEST_CASE("folding leaves alone what something else reads") {
  const Shapes constants = {{"w", {3, 3}}, {"b", {3}}, {"k", {3}}, {"rows", {3, 1}}};
  CHECK(Fold("{ a = Gemm(x, w, b)  m = Mul(a, k)  y = Gemm(m, w, b) }", {3, 3}, constants) ==
        "Gemm Gemm");
  CHECK(Fold("{ a = Gemm(x, w, b)  m = Mul(a, k)  y = Add(m, a) }", {3, 3}, constants) ==
        "Gemm Mul Add");
  CHECK(Fold("{ a = Gemm <beta = 2.0> (x, w, rows)  y = Mul(a, k) }", {3, 3}, constants) ==
        "Gemm Mul");
}

}  // namespace
}  // namespace quantplan
