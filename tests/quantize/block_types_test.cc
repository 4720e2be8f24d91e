#include "src/quantize/block_types.h"

#include <ggml.h>

#include <algorithm>
#include <cmath>

#include "src/quantize/coupled_rows.h"
#include "tests/support/checks.h"
#include "tests/support/matrices.h"

namespace quantplan {
namespace {

constexpr int64_t kBlockRowLength = 512;

ggml_type TypeInGgml(const NumberFormat& format) {
  return static_cast<ggml_type>(GgmlTypeOf(format));
}

Matrix DecodedByGgml(const std::vector<uint8_t>& bytes, const NumberFormat& format,
                     const Matrix& shape) {
  REQUIRE(std::ssize(bytes) == format.Bytes(std::ssize(shape.values)));
  Matrix values(shape.rows, shape.columns);
  ggml_get_type_traits(TypeInGgml(format))
      ->to_float(bytes.data(), values.values.data(), std::ssize(values.values));
  return values;
}

// Also checks the values that we planned with. Every product in decoding is exact in a float.
Matrix RoundAndDecode(const Matrix& weights, const NumberFormat& format, const Curvature& inputs) {
  const RoundedBlocks rounded = RoundToBlocks(weights, format, inputs);
  CHECK(LargestDifference(DecodedByGgml(rounded.bytes, format, weights), rounded.values) == 0);
  return rounded.values;
}

// With the inputs' variances as its importance matrix.
Matrix RoundedByGgml(const Matrix& weights, const NumberFormat& format, const Matrix& covariance) {
  std::vector<float> importance(weights.columns);
  for (int64_t i = 0; i < weights.columns; ++i) importance[i] = covariance(i, i);
  std::vector<uint8_t> bytes(format.Bytes(std::ssize(weights.values)));
  ggml_quantize_chunk(TypeInGgml(format), weights.values.data(), bytes.data(), 0, weights.rows,
                      weights.columns, importance.data());
  return DecodedByGgml(bytes, format, weights);
}

// Inputs of unequal size, which are noise of their own plus a mix of a few shared signals.
Matrix SharedSignalCovariance(int64_t length) {
  const Matrix mix = RandomMatrix(length, 24, 1);
  const Matrix sizes = RandomMatrix(1, length, 2);
  Matrix covariance = PlainProduct(mix, Transposed(mix));
  for (int64_t i = 0; i < length; ++i) {
    covariance(i, i) += 4;
    for (int64_t j = 0; j < length; ++j)
      covariance(i, j) *= std::exp((sizes(0, i) + sizes(0, j)) / 2);
  }
  return covariance;
}

Matrix WithoutCorrelations(const Matrix& covariance) {
  Matrix diagonal(covariance.rows, covariance.columns);
  for (int64_t i = 0; i < covariance.rows; ++i) diagonal(i, i) = covariance(i, i);
  return diagonal;
}

// The sum of e' H e over the rows.
double ErrorUnder(const Matrix& covariance, const Matrix& weights, Matrix values) {
  AddTo(values.values, weights.values, -1);
  return Dot(PlainProduct(values, covariance).values, values.values);
}

// The distance between the levels of a plain grid from -largest to largest.
float PlainStep(const NumberFormat& format, float largest) {
  return 2 * largest / static_cast<float>((1 << format.bits) - 1);
}

TEST_CASE("the block types ascend, and have ggml's names and sizes") {
  CHECK(BlockFormats().size() == 12);
  CHECK(std::ranges::is_sorted(BlockFormats()));
  for (const NumberFormat& format : BlockFormats()) {
    CAPTURE(format.name);
    const ggml_type_traits& traits = *ggml_get_type_traits(TypeInGgml(format));
    const auto upper = [](unsigned char letter) { return std::toupper(letter); };
    CHECK(std::ranges::equal(format.name, std::string_view(traits.type_name), {}, {}, upper));
    CHECK(format.block_size == traits.blck_size);
    CHECK(format.block_bytes == traits.type_size);
    CHECK(FindFormat(format.name) == format);
  }
}

TEST_CASE("each block type matches ggml's quantizer, and beats it with compensation") {
  const Matrix weights = RandomMatrix(16, kBlockRowLength, 3);
  const Matrix correlated = SharedSignalCovariance(kBlockRowLength);
  const Matrix independent = WithoutCorrelations(correlated);
  const Curvature compensating = FactorDamped(correlated, 0.02);
  const Curvature nearest = FactorDamped(independent, 0.02);
  for (const NumberFormat& format : BlockFormats()) {
    CAPTURE(format.name);
    const Matrix peer = RoundedByGgml(weights, format, correlated);
    const Matrix plain = RoundAndDecode(weights, format, nearest);
    CHECK(ErrorUnder(independent, weights, plain) < 1.05 * ErrorUnder(independent, weights, peer));
    const double error =
        ErrorUnder(correlated, weights, RoundAndDecode(weights, format, compensating));
    CHECK(error < 0.35 * ErrorUnder(correlated, weights, plain));
    CHECK(error < 0.35 * ErrorUnder(correlated, weights, peer));
  }
}

TEST_CASE("rows of blocks cancel one another's errors where their channels are coupled") {
  const Matrix weights = RandomMatrix(100, 64, 10);
  const Matrix coupling = SharedSignalCovariance(100);
  const Curvature inputs = FactorDamped(Matrix(64, 64), 0.02);
  const NumberFormat format = FindFormat("Q4_0");
  Matrix together(100, 64);
  const auto round = [&](const Matrix& targets, std::span<const int> rows) {
    Matrix values = RoundAndDecode(targets, format, inputs);
    for (int64_t i = 0; i < values.rows; ++i)
      std::ranges::copy(values.Row(i), together.Row(rows[i]).begin());
    return values;
  };
  RoundCoupled(weights, FactorChannels(coupling, 0.02), round);
  const Matrix apart = RoundAndDecode(weights, format, inputs);
  CHECK(ErrorUnder(coupling, Transposed(weights), Transposed(together)) <
        0.5 * ErrorUnder(coupling, Transposed(weights), Transposed(apart)));
}

TEST_CASE("a row rounds to the same blocks alone as among others") {
  const Matrix weights = RandomMatrix(5, kBlockRowLength, 4);
  // Without correlations, nothing depends on the order in which BLAS sums.
  const Curvature inputs =
      FactorDamped(WithoutCorrelations(SharedSignalCovariance(kBlockRowLength)), 0.02);
  for (const NumberFormat& format : BlockFormats()) {
    CAPTURE(format.name);
    std::vector<uint8_t> joined;
    for (int64_t r = 0; r < weights.rows; ++r) {
      Matrix row(1, weights.columns);
      std::ranges::copy(weights.Row(r), row.values.begin());
      std::ranges::copy(RoundToBlocks(row, format, inputs).bytes, std::back_inserter(joined));
    }
    CHECK(joined == RoundToBlocks(weights, format, inputs).bytes);
  }
}

TEST_CASE("blocks of 32 fit short rows, and rows that end inside a panel") {
  for (const int64_t length : {32, 96, 288}) {
    CAPTURE(length);
    const Matrix weights = RandomMatrix(16, length, 5);
    const Matrix covariance = SharedSignalCovariance(length);
    const NumberFormat format = FindFormat("IQ4_NL");
    const Matrix values = RoundAndDecode(weights, format, FactorDamped(covariance, 0.02));
    CHECK(ErrorUnder(covariance, weights, values) <
          0.8 * ErrorUnder(covariance, weights, RoundedByGgml(weights, format, covariance)));
  }
}

TEST_CASE("block types hold zeros, constants, and weights of any size") {
  const Curvature inputs = FactorDamped(SharedSignalCovariance(256), 0.02);
  const Curvature unknown = FactorDamped(Matrix(256, 256), 0.02);
  for (const NumberFormat& format : BlockFormats()) {
    CAPTURE(format.name);
    Matrix weights(1, 256);
    CHECK(LargestMagnitude(RoundAndDecode(weights, format, inputs).values) == 0);

    for (const float constant : {-0.37F, 0.37F}) {
      std::ranges::fill(weights.values, constant);
      CHECK(LargestDifference(RoundAndDecode(weights, format, unknown), weights) < 0.01);
    }

    // The smallest float16 is 6e-8, so the units of the first few underflow or are coarse.
    for (const float size : {1e-40F, 1e-9F, 1e-7F, 1e-6F, 1e-5F, 1e-3F, 1e4F}) {
      CAPTURE(size);
      weights = RandomMatrix(4, 256, 6);
      for (float& weight : weights.values) weight *= size;
      const float step = PlainStep(format, LargestMagnitude(weights.values));
      CHECK(LargestDifference(RoundAndDecode(weights, format, inputs), weights) <
            2 * std::max(step, 1e-6F));
    }
  }
}

TEST_CASE("a weight beyond float16's reach is clipped, and spoils no other block") {
  const Curvature inputs = FactorDamped(WithoutCorrelations(SharedSignalCovariance(512)), 0.02);
  Matrix weights = RandomMatrix(1, 512, 7);
  weights(0, 3) = 3e38F;
  weights(0, 4) = -3e38F;
  for (const NumberFormat& format : BlockFormats()) {
    CAPTURE(format.name);
    Matrix values = RoundAndDecode(weights, format, inputs);
    CHECK(values(0, 3) > 5e4);
    CHECK(values(0, 4) < -5e4);
    AddTo(values.values, weights.values, -1);
    CHECK(LargestMagnitude(values.Row(0).subspan(256)) < 2 * PlainStep(format, 3));
  }
}

TEST_CASE("a group of small weights keeps a step beside large ones") {
  Matrix weights = RandomMatrix(1, 256, 8);
  for (float& weight : weights.Row(0).first(32)) weight /= 400;
  const Curvature inputs = FactorDamped(Matrix(256, 256), 0.02);
  Matrix values = RoundAndDecode(weights, FindFormat("Q6_K"), inputs);
  AddTo(values.values, weights.values, -1);
  CHECK(LargestMagnitude(values.Row(0).first(32)) < LargestMagnitude(weights.Row(0).first(32)) / 4);
}

TEST_CASE("the weights of dead inputs stay near their values") {
  const Matrix weights = RandomMatrix(4, 256, 9);
  for (const int64_t live : {0, 1, 100, 250}) {
    CAPTURE(live);
    Matrix covariance = SharedSignalCovariance(256);
    for (int64_t i = live; i < 256; ++i) std::ranges::fill(covariance.Row(i), 0);
    const Curvature inputs = FactorDamped(covariance, 0.02);
    for (const NumberFormat& format : BlockFormats()) {
      CAPTURE(format.name);
      CHECK(LargestDifference(RoundAndDecode(weights, format, inputs), weights) <
            2 * PlainStep(format, LargestMagnitude(weights.values)));
    }
  }
}

TEST_CASE("damping adds a share of each variance and of the median") {
  const Matrix covariance = SharedSignalCovariance(65);
  std::vector<float> variances(65);
  for (int i = 0; i < 65; ++i) variances[i] = covariance(i, i);
  std::ranges::sort(variances);

  const auto [order, lower] = FactorDamped(covariance, 0.1);
  Matrix expected(65, 65);
  for (int i = 0; i < 65; ++i) {
    for (int j = 0; j < 65; ++j) expected(i, j) = covariance(order[i], order[j]);
    expected(i, i) = 1.1F * expected(i, i) + 0.25F * variances[32];
  }
  CHECK(LargestDifference(PlainProduct(lower, Transposed(lower)), expected) < 1e-5 * variances[64]);
}

TEST_CASE("rounding to blocks refuses what it cannot hold") {
  Matrix weights(1, 64);
  Curvature inputs = FactorDamped(SharedSignalCovariance(64), 0.02);
  CHECK_REJECTS(RoundToBlocks(weights, FindFormat("Q4_K"), inputs),
                "Q4_K needs rows that are a multiple of 256 weights, not 64");
  weights(0, 7) = NAN;
  CHECK_REJECTS(RoundToBlocks(weights, FindFormat("Q4_0"), inputs), "a weight is nan");
  std::swap(inputs.order.front(), inputs.order.back());
  CHECK_THROWS_WITH(RoundToBlocks(Matrix(1, 64), FindFormat("Q4_0"), inputs),
                    "the curvature's order splits a group");
}

}  // namespace
}  // namespace quantplan
