#include "src/quantize/round_weights.h"

#include <algorithm>
#include <cmath>

#include "src/passes/weight_layout.h"
#include "src/quantize/patches.h"
#include "tests/support/checks.h"
#include "tests/support/matrices.h"

namespace quantplan {
namespace {

// The output of a layer whose groups of channels each read their own rows of the patches.
Matrix Apply(const Matrix& weights, const Matrix& patches) {
  const int64_t per_group = weights.rows / (patches.rows / weights.columns);
  Matrix spread(weights.rows, patches.rows);
  for (int64_t c = 0; c < weights.rows; ++c) {
    std::ranges::copy(weights.Row(c), &spread(c, c / per_group * weights.columns));
  }
  return PlainProduct(spread, patches);
}

// Like real activations: correlated, and far from centred.
Matrix CorrelatedPatches(int64_t length, unsigned seed) {
  Matrix patches = PlainProduct(RandomMatrix(length, 3, seed), RandomMatrix(3, 300, seed + 1));
  AddTo(patches.values, RandomMatrix(length, 300, seed + 2).values, 0.3F);
  for (float& value : patches.values) value += 2;
  return patches;
}

Moments MomentsOf(const Matrix& patches, int64_t groups = 1) {
  Moments moments;
  moments.Add(patches.View(), groups);
  return moments;
}

Matrix Lost(const Matrix& weights, const RoundedWeights& rounded) {
  Matrix lost = weights;
  AddTo(lost.values, rounded.Dequantized().values, -1);
  return lost;
}

double SquaredNorm(const Matrix& matrix) { return Dot(matrix.values, matrix.values); }

// What rounding does to the layer's output, after the bias has been corrected if there is one.
Matrix OutputError(const Matrix& weights, const RoundedWeights& rounded, const Matrix& patches,
                   bool has_bias) {
  Matrix error = Apply(Lost(weights, rounded), patches);
  if (!has_bias) return error;
  const std::vector<float> change = BiasCorrection(weights, rounded, MomentsOf(patches).Mean());
  for (int64_t c = 0; c < error.rows; ++c) {
    for (float& value : error.Row(c)) value -= change[c];
  }
  return error;
}

bool FitsFormat(const RoundedWeights& rounded, const CodeRange& format) {
  const auto [low, high] = std::ranges::minmax(rounded.codes);
  return low >= format.low() && high <= format.high() && std::ranges::min(rounded.scales) > 0;
}

TEST_CASE("weights times patches give the runtime's output of the layer") {
  struct Case {
    std::string node;
    Shape input, weights;
  };
  const std::vector<Case> cases = {
      {"Conv", {2, 3, 5, 6}, {4, 3, 3, 2}},
      {"Conv <strides = [2, 3], pads = [1, 0, 2, 1]>", {2, 3, 7, 8}, {4, 3, 3, 3}},
      {"Conv <dilations = [2, 3], pads = [2, 3, 2, 3]>", {1, 2, 6, 7}, {3, 2, 3, 2}},
      {"Conv <group = 2, pads = [1, 1, 1, 1]>", {2, 4, 4, 4}, {6, 2, 3, 3}},
      {"Conv <group = 3, strides = [2, 2]>", {1, 3, 6, 6}, {3, 1, 3, 3}},
      {R"(Conv <auto_pad = "SAME_UPPER", strides = [2, 1]>)", {1, 2, 6, 5}, {3, 2, 3, 4}},
      {R"(Conv <auto_pad = "SAME_LOWER", strides = [2, 1]>)", {1, 2, 6, 5}, {3, 2, 3, 4}},
      {R"(Conv <auto_pad = "SAME_UPPER", strides = [2, 2]>)", {1, 2, 6, 6}, {3, 2, 1, 1}},
      {R"(Conv <auto_pad = "VALID">)", {1, 2, 4, 4}, {3, 2, 2, 2}},
      {"Conv <pads = [3, 0], strides = [2]>", {2, 2, 9}, {3, 2, 4}},
      {"Conv <pads = [1, 0, 1, 0, 1, 1]>", {1, 2, 3, 4, 3}, {2, 2, 2, 3, 2}},
      {"Gemm", {3, 5}, {5, 4}},
      {"Gemm <transB = 1>", {3, 5}, {4, 5}},
      {"MatMul", {2, 3, 5}, {5, 4}},
      {"MatMul", {5}, {5, 4}},
  };
  for (const Case& c : cases) {
    CAPTURE(c.node);
    const Tensor w = RandomTensor(c.weights, 1);
    const Tensor x = RandomTensor(c.input, 2);
    const Model model =
        ParseModel("g (float[] x) => (float[] y) { y = " + c.node + " (x, w) }", {{"w", w}});
    const Tensor y = RunModel(model, {{"x", x}}).at("y");
    const Node& node = model.graph.nodes()[0];
    REQUIRE(HasPatches(node));
    const Matrix rows = ChannelRows(w, WeightAxis(node, model).value());
    const Patches patches(node, c.weights, c.input);
    CHECK(patches.positions() * rows.rows == y.size());

    std::mt19937 random(0);
    for (const int64_t count : {2, 1000}) {
      const std::vector<int32_t> positions = patches.Choose(count, random);
      CHECK(std::ssize(std::set(positions.begin(), positions.end())) ==
            std::min(count, patches.positions()));
      Matrix columns(patches.length(), std::ssize(positions));
      Matrix outputs(rows.rows, std::ssize(positions));
      patches.Gather(count == 2 ? patches.Pad(x) : x, positions, columns.View());
      patches.GatherOutput(y, positions, outputs.View());
      CHECK(LargestDifference(Apply(rows, columns), outputs) < 1e-4);
    }
  }
}

TEST_CASE("moments gathered in parts factor into the covariance, plus a little damping") {
  const Matrix patches = CorrelatedPatches(6, 1);
  Moments moments, rest;
  moments.Add(patches.View().Columns(0, 100), 1);
  rest.Add(patches.View().Columns(100, 200), 1);
  moments.Add(rest);
  for (const bool centred : {false, true}) {
    Matrix x = patches;
    for (int64_t k = 0; centred && k < x.rows; ++k) {
      for (float& value : x.Row(k)) value -= Sum(patches.Row(k)) / 300;
    }
    const Matrix scatter = PlainProduct(x, Transposed(x));
    const auto [order, lower] = Factor(moments, centred).at(0);
    const Matrix h = PlainProduct(lower, Transposed(lower));
    const double damping = h(0, 0) - scatter(order[0], order[0]) / 300;
    CHECK(damping > 0);
    CHECK(damping < 0.02 * h(5, 5));
    for (int i = 0; i < 6; ++i) {
      for (int j = 0; j < 6; ++j) {
        CHECK(
            h(i, j) ==
            doctest::Approx(scatter(order[i], order[j]) / 300 + (i == j) * damping).epsilon(1e-4));
      }
    }
  }
}

TEST_CASE("the searched scale is nearly as good as the best of a fine sweep") {
  const Matrix weights = RandomMatrix(1, 400, 1);
  for (const int bits : {2, 3, 4, 6, 8}) {
    CAPTURE(bits);
    const CodeRange format{bits};
    const auto error = [&](float scale) {
      return SquaredNorm(Lost(weights, kUniformIntegers.encode(weights, {scale}, {format})));
    };
    const float widest = LargestMagnitude(weights.values) / static_cast<float>(format.high());
    double least = INFINITY;
    for (int i = 1; i <= 300; ++i) least = std::min(least, error(widest * i / 300));
    CHECK(error(kUniformIntegers.fit(weights, {format}, {})[0]) <
          (bits <= 4 ? 1.02 : 1.15) * least);
  }
}

TEST_CASE("a corrected bias leaves each channel's mean output as it was") {
  for (const int groups : {1, 3}) {
    const Matrix weights = RandomMatrix(6, 8, 1);
    const Matrix patches = CorrelatedPatches(8 * groups, 2);
    const RoundedWeights rounded =
        kUniformIntegers.encode(weights, kUniformIntegers.fit(weights, {{3}}, {}), {{3}});
    const Matrix corrected = OutputError(weights, rounded, patches, true);
    for (int c = 0; c < 6; ++c) CHECK(std::abs(Sum(corrected.Row(c))) / 300 < 1e-4);
  }
}

TEST_CASE("compensation lowers a layer's output error, and polishing lowers it further") {
  for (const int bits : {2, 4, 8}) {
    for (const int groups : {1, 2}) {
      // 40 inputs take more than one block.
      const Matrix weights = RandomMatrix(6, 40, bits);
      const Matrix patches = CorrelatedPatches(40 * groups, 10);
      for (const bool has_bias : {false, true}) {
        for (const bool per_channel : {false, true}) {
          INFO(bits, " bits, ", groups, " groups, bias ", has_bias, ", per channel ", per_channel);
          const RoundingOptions options{{bits, true, bits == 8}, per_channel, 4};
          const auto error = [&](const RoundedWeights& rounded) {
            CHECK(FitsFormat(rounded, options.integers));
            CHECK((rounded.scales.front() != rounded.scales.back()) == per_channel);
            return SquaredNorm(OutputError(weights, rounded, patches, has_bias));
          };
          const LayerHessian hessian = EstimateHessian(MomentsOf(patches, groups), has_bias, {});
          const std::vector<float> scales = kUniformIntegers.fit(weights, options, {});
          RoundedWeights rounded = RoundCompensated(weights, hessian, scales, options);
          const double compensated = error(rounded);
          CHECK(compensated < 0.5 * error(kUniformIntegers.encode(weights, scales, options)));

          Polish(weights, hessian, options, {}, rounded);
          // Polishing minimises the damped error, which is not quite the one measured here.
          CHECK(error(rounded) < (per_channel ? 1 : 1.02) * compensated);
        }
      }
    }
  }
}

TEST_CASE("on uncorrelated inputs there is nothing to compensate") {
  const Matrix weights = RandomMatrix(70, 35, 1);
  Matrix patches(35, 35);
  for (int k = 0; k < 35; ++k) patches(k, k) = static_cast<float>(1 + k * 13 % 35);
  const RoundingOptions options{{4}};
  const std::vector<float> scales = kUniformIntegers.fit(weights, options, {});
  const LayerHessian hessian = EstimateHessian(MomentsOf(patches), false, {});
  CHECK(RoundCompensated(weights, hessian, scales, options, {2}).codes ==
        kUniformIntegers.encode(weights, scales, options).codes);
}

TEST_CASE("errors are steered away from the mixes of channels that the model reads") {
  const Matrix weights = RandomMatrix(24, 20, 1);
  const Matrix patches = CorrelatedPatches(20, 2);
  const Matrix readout = RandomMatrix(2, 24, 3);
  Fisher fisher;
  for (int run = 0; run < 60; ++run) {
    Matrix patch(1, 20);
    for (int k = 0; k < 20; ++k) patch(0, k) = patches(k, run);
    Matrix at_output = PlainProduct(Transposed(readout), RandomMatrix(2, 1, 100 + run));
    const auto norm = static_cast<float>(std::sqrt(SquaredNorm(at_output)));
    for (float& value : at_output.values) value /= norm;
    fisher.Add(PlainProduct(at_output, patch).View(), 1);
  }
  const RoundingOptions options{{4}};
  const auto error = [&](const LayerHessian& hessian, bool polish) {
    RoundedWeights rounded =
        RoundCompensated(weights, hessian, kUniformIntegers.fit(weights, options, {}), options);
    if (polish) Polish(weights, hessian, options, {}, rounded);
    return SquaredNorm(PlainProduct(readout, OutputError(weights, rounded, patches, false)));
  };
  const LayerHessian coupled = EstimateHessian(MomentsOf(patches), false, fisher);
  const LayerHessian independent{coupled.inputs};
  CHECK(error(coupled, false) < 0.8 * error(independent, false));
  CHECK(error(coupled, true) < 0.8 * error(independent, true));
}

TEST_CASE("inputs that are constant, each at its own value, factor with any Fisher matrix") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const Matrix levels = RandomMatrix(1, 12, seed);
    Matrix patches(12, 37);
    for (int k = 0; k < 12; ++k) std::ranges::fill(patches.Row(k), levels(0, k % 3));
    Fisher fisher;
    fisher.Add(Matrix(2, 12).View(), 1);

    const Curvature curvature = Factor(MomentsOf(patches), true, fisher).at(0);

    CHECK(std::set(curvature.order.begin(), curvature.order.end()).size() == 12);
    CHECK(std::isfinite(SumOfMagnitudes(curvature.lower.values)));
  }
}

TEST_CASE("inputs whose squares overflow are refused") {
  Matrix patches = CorrelatedPatches(4, 1);
  patches(2, 7) = 1e30F;
  CHECK_REJECTS(Factor(MomentsOf(patches), true), "overflow");
}

TEST_CASE("zero weights stay zero, and silent or constant inputs do no harm") {
  Matrix weights = RandomMatrix(3, 8, 1);
  std::ranges::fill(weights.Row(1), 0);
  const RoundingOptions options{{8}};
  for (const Matrix& exact : {weights, Matrix(3, 8)}) {
    for (const float input : {0.0F, 1.5F}) {
      CAPTURE(input);
      Matrix patches(8, 50);
      std::ranges::fill(patches.values, input);
      const LayerHessian hessian = EstimateHessian(MomentsOf(patches), true, {});
      RoundedWeights rounded =
          RoundCompensated(exact, hessian, kUniformIntegers.fit(exact, options, {}), options);
      Polish(exact, hessian, options, {}, rounded);
      CHECK(FitsFormat(rounded, options.integers));
      CHECK(LargestDifference(rounded.Dequantized(), exact) < 0.02);
      CHECK(LargestMagnitude(rounded.Dequantized().Row(1)) == 0);
    }
  }
}

}  // namespace
}  // namespace quantplan
