#include "src/quantize/grid.h"

#include <cmath>

#include "src/passes/weight_layout.h"
#include "src/quantize/round_weights.h"
#include "tests/support/checks.h"
#include "tests/support/matrices.h"

namespace quantplan {
namespace {

using Floats = std::vector<float>;

std::vector<CodeRange> EveryFormat() {
  std::vector<CodeRange> formats;
  for (int bits = 2; bits <= 16; ++bits) {
    for (const bool is_signed : {false, true}) {
      for (const bool narrow : {false, true}) formats.push_back({bits, is_signed, narrow});
    }
  }
  return formats;
}

TEST_CASE("each rounding mode breaks ties its own way, on both signs") {
  const float under_half = std::nextafter(0.5F, 0.0F);
  const float over_half = std::nextafter(0.5F, 1.0F);
  const Floats values = {-2.5, -1.5, -over_half, -0.5, -under_half, under_half, 0.5, 1.5, 2.5};
  const std::map<Rounding, Floats> modes = {
      {Rounding::kHalfToEven, {-2, -2, -1, 0, 0, 0, 0, 2, 2}},
      {Rounding::kHalfAwayFromZero, {-3, -2, -1, -1, 0, 0, 1, 2, 3}},
      {Rounding::kHalfUp, {-2, -1, -1, 0, 0, 0, 1, 2, 3}}};
  for (const auto& [mode, expected] : modes) {
    CAPTURE(mode);
    const CodeRange format{.rounding = mode};
    // An odd zero point would flip the ties to even, if it were added before rounding.
    const Quantizer quantizer{format, 1, 3};
    for (size_t i = 0; i < values.size(); ++i) {
      CHECK(Round(values[i], mode) == expected[i]);
      CHECK(quantizer.Quantize(values[i]) == expected[i] + 3);
    }
    Floats snapped = values;
    quantizer.Snap(snapped);
    CHECK(snapped == expected);
    Matrix row(1, std::ssize(values));
    row.values = values;
    CHECK(kUniformIntegers.encode(row, {1}, {format}).Dequantized().values == expected);
  }
}

TEST_CASE("a format spans its integers, less the lowest if it is narrow") {
  const auto span = [](const CodeRange& format) { return Ints{format.low(), format.high()}; };
  CHECK(span({8, true, false}) == Ints{-128, 127});
  CHECK(span({8, true, true}) == Ints{-127, 127});
  CHECK(span({16, false, false}) == Ints{0, 65535});
  CHECK(span({4, false, true}) == Ints{1, 15});
  CHECK(span(RoundingFor(FindTarget("onnx"), {}, FormatOfWidth(8)).integers) == Ints{-127, 127});
  CHECK(span(RoundingFor(FindTarget("generic"), {}, FormatOfWidth(2)).integers) == Ints{-2, 1});
  CHECK_REJECTS(FindTarget("abacus"), "no target 'abacus': choose from onnx, onnx-signed, generic");
}

TEST_CASE("a grid holds zero exactly, and covers its range with none to spare") {
  for (const CodeRange& format : EveryFormat()) {
    for (const auto& [low, high] : {std::pair(-1.0F, 3.0F), {-5, 0.1}, {2, 7}, {-4, -1}}) {
      INFO(format.bits, " bits from ", format.low(), " over ", low, " to ", high);
      const Quantizer affine = Quantizer::Affine(format, low, high);
      CHECK(affine.Dequantize(affine.Quantize(0)) == 0);
      CHECK(std::abs(affine.Dequantize(format.low()) - std::min(low, 0.0F)) < 0.51 * affine.scale);
      CHECK(std::abs(affine.Dequantize(format.high()) - std::max(high, 0.0F)) <
            0.51 * affine.scale);
      if (!format.is_signed) continue;
      const Quantizer symmetric = Quantizer::Symmetric(format, low, high);
      CHECK(symmetric.zero_point == 0);
      CHECK(std::max(low / symmetric.Dequantize(format.low()),
                     high / symmetric.Dequantize(format.high())) == doctest::Approx(1));
    }
  }
  CHECK(Quantizer::Symmetric({8, false}, -9, 510).scale == 2);
}

TEST_CASE("an empty or tiny range gets a scale that a bias can use") {
  for (const CodeRange& format : EveryFormat()) {
    for (const float high : {0.0F, 1e-44F, 1e-30F}) {
      const Quantizer affine = Quantizer::Affine(format, -high, high);
      CHECK(std::isnormal(affine.scale * Quantizer::Symmetric(format, -high, high).scale));
      CHECK(affine.Dequantize(affine.Quantize(0)) == 0);
    }
  }
}

TEST_CASE("a quantizer agrees with the runtime's QuantizeLinear, at ties and past the ends") {
  for (const Type type :
       {Type::kInt4, Type::kUint4, Type::kInt8, Type::kUint8, Type::kInt16, Type::kUint16}) {
    CAPTURE(NameOf(type));
    Quantizer quantizer = Quantizer::Affine({BitsOf(type), NameOf(type)[0] == 'i'}, -1, 2);
    for (const float scale : {quantizer.scale, 0.25F}) {
      quantizer.scale = scale;
      const Model model = ParseModel(
          "g (float[N] x) => (float[N] y) { q = QuantizeLinear(x, s, z) "
          "y = DequantizeLinear(q, s, z) }",
          {{"s", Tensor::Scalar(scale)},
           {"z", Tensor::Integers(type, {}, {&quantizer.zero_point, 1})}});
      const Tensor x = RandomTensor({500});
      for (int i = 0; i < 40; ++i) x.floats()[i] = static_cast<float>(i - 20) / 8;
      const Floats expected = ValuesOf(RunModel(model, {{"x", x}}).at("y"));

      Floats snapped = ValuesOf(x);
      quantizer.Snap(snapped);
      Floats one_by_one;
      const Floats weights = ValuesOf(RandomTensor({500}, 1));
      double weighted = 0;
      for (size_t i = 0; const float value : x.floats()) {
        one_by_one.push_back(quantizer.Dequantize(quantizer.Quantize(value)));
        weighted += weights[i] * (expected[i] - value);
        ++i;
      }
      CHECK(snapped == expected);
      CHECK(one_by_one == expected);
      CHECK(quantizer.WeightedError(x.floats(), weights.data()) ==
            doctest::Approx(weighted).epsilon(1e-3));
    }
  }
}

TEST_CASE("weights rounded along any axis agree with the runtime's QuantizeLinear") {
  const Tensor weights = RandomTensor({3, 4, 2, 5});
  for (int axis = 0; axis < 4; ++axis) {
    for (const bool per_channel : {false, true}) {
      for (const Type type : {Type::kInt4, Type::kInt8}) {
        INFO(NameOf(type), " on axis ", axis, ", per channel: ", per_channel);
        const CodeRange format{BitsOf(type)};
        const Matrix rows = ChannelRows(weights, axis);
        const Floats scales = kUniformIntegers.fit(rows, {format, per_channel}, {});
        const Model model =
            ParseModel(std::format("g (float[3, 4, 2, 5] w) => (float[3, 4, 2, 5] y) {{"
                                   "  q = QuantizeLinear <axis = {0}> (w, s, z)"
                                   "  y = DequantizeLinear <axis = {0}> (q, s, z) }}",
                                   axis),
                       {{"s", FloatTensor({rows.rows}, scales)}, {"z", Tensor(type, {rows.rows})}});

        CHECK((scales.front() != scales.back()) == per_channel);
        CHECK(FromChannelRows(kUniformIntegers.encode(rows, scales, {format}).Dequantized().values,
                              weights.shape(),
                              axis) == ValuesOf(RunModel(model, {{"w", weights}}).at("y")));
      }
    }
  }
}

TEST_CASE("codes of any width are packed end to end, lowest bit first") {
  for (int bits = 2; bits <= 16; ++bits) {
    const CodeRange format{bits};
    const std::vector<int32_t> codes = {format.low(),    -1, 0, 1, format.high(), -2,
                                        format.low() / 3};
    std::vector<uint8_t> expected((codes.size() * bits + 7) / 8);
    for (size_t bit = 0; bit < codes.size() * bits; ++bit) {
      expected[bit / 8] |= (codes[bit / bits] >> bit % bits & 1) << bit % 8;
    }
    CHECK(Pack(codes, bits) == expected);
  }
}

}  // namespace
}  // namespace quantplan
