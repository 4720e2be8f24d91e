#include "src/data/range_warnings.h"

#include "src/data/npy.h"
#include "tests/data/files.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

// The warnings for normal values of this spread, fed to `body`.
std::string RangeWarning(const std::string& body, const Tensors& constants, float spread) {
  const Model model =
      ParseModel("g (float[N, 1, 4, 4] x) => (float[] y) {" + body + "}", constants);
  const Tensor values = RandomTensor({16, 1, 4, 4});
  for (float& value : values.floats()) value *= spread;
  const Folder folder({{"x.npy", WriteNpy(values)}});
  const Names warnings = RangeWarnings(model, Samples::Open(folder["x.npy"], model.inputs));
  return warnings.empty() ? "" : warnings[0];
}

TEST_CASE("a range is judged by the batch norm, the scaling or the class scores of the model") {
  const Tensor one = FloatTensor({1}, {1});
  const auto normed = [&](float spread) {
    return RangeWarning(
        "c = Conv(x, w) y = BatchNormalization(c, one, one, one, variance)",
        {{"w", FloatTensor({1, 1, 1, 1}, {3})}, {"one", one}, {"variance", FloatTensor({1}, {9})}},
        spread);
  };
  CHECK(normed(1).empty());
  CHECK(normed(60).c_str() == doctest::Contains("times the spread that the first batch norm"));
  CHECK(normed(0.01).c_str() == doctest::Contains("times the spread"));
  CHECK(normed(0).c_str() == doctest::Contains("it never varies"));

  const Tensors full = {{"full", Tensor::Scalar(255)}};
  CHECK(RangeWarning("y = Div(x, full)", full, 60).empty());
  CHECK(RangeWarning("y = Div(x, full)", full, 0.3).c_str() == doctest::Contains("0 to 255"));

  const auto scored = [](float spread) {
    return RangeWarning("f = Flatten(x) z = Gemm(f, w, b) y = Softmax(z)",
                        RandomTensors({{"w", {16, 5}}, {"b", {5}}}), spread);
  };
  CHECK(scored(1).empty());
  CHECK(scored(60).c_str() == doctest::Contains("class scores then lie"));
  CHECK(scored(0.004).c_str() == doctest::Contains("much the same scores"));
}

TEST_CASE("pixels of 0 to 255 are judged by a first layer that has its batch norm folded in") {
  const Tensor pixels = RandomTensor({16, 1, 4, 4}, 0, 100);
  for (float& pixel : pixels.floats()) pixel = std::min(std::abs(pixel), 255.0F);
  const Folder folder({{"x.npy", WriteNpy(pixels)}});
  const auto warnings = [&](float weight) {
    const Model model =
        ParseModel("g (float[N, 1, 4, 4] x) => (float[] y) { c = Conv(x, w) y = Relu(c) }",
                   {{"w", FloatTensor({1, 1, 1, 1}, {weight})}});
    return RangeWarnings(model, Samples::Open(folder["x.npy"], model.inputs));
  };
  CHECK(warnings(4).at(0).c_str() == doctest::Contains("the first layer's results"));
  CHECK(warnings(4.0F / 255).empty());
}

}  // namespace
}  // namespace quantplan
