// Operators that work on each element alone, and so in either layout.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "src/formats/tflite/from_onnx/site.h"

namespace quantplan::tflite::from_onnx {
namespace {

Rule OfOne(std::function<int(Site&, int)> compute) {
  return {[compute = std::move(compute)](Site& s) {
    s.Out(compute(s, s.In(0, s.Chosen())), s.Chosen());
  }};
}

// For a rule that reads its own operands, and broadcasts them to the result's layout.
Rule OfMany(std::function<int(Site&, const Layout&)> compute) {
  return {[compute = std::move(compute)](Site& s) {
    const Layout layout = s.Chosen(std::ssize(s.OutShape()));
    s.Out(compute(s, layout), layout);
  }};
}

int Combine(Site& s, Op code, const Layout& layout) {
  int result = s.Operand(s.node().inputs[0], layout);
  for (size_t i = 1; i < s.node().inputs.size(); ++i)
    result = s.Binary(code, result, s.Operand(s.node().inputs[i], layout));
  return result;
}

int Scale(Site& s, int x, float factor) {
  return factor == 1 ? x : s.Binary(Op::MUL, x, s.Scalar(factor));
}

// 1 / sqrt(x) has an integer kernel, which neither the root nor the division has.
std::optional<int> InverseRoot(Site& s, const std::string& tensor, const Layout& layout) {
  const Node* root = s.source().Producer(tensor, "Sqrt");
  if (!root) return std::nullopt;
  return s.Unary(Op::RSQRT, s.Operand(root->inputs[0], layout));
}

int Divide(Site& s, const Layout& layout) {
  const Names& inputs = s.node().inputs;
  const int x = s.Operand(inputs[0], layout);
  if (const auto factor = InverseRoot(s, inputs[1], layout)) return s.Binary(Op::MUL, x, *factor);
  if (const Tensor* divisor = s.Data(1)) {
    const Tensor inverse = divisor->Clone();
    for (float& value : inverse.floats()) value = 1 / value;
    if (std::ranges::all_of(inverse.floats(), [](float value) { return std::isfinite(value); }))
      return s.Binary(Op::MUL, x, s.Operand(inputs[1], inverse, layout));
  }
  return s.Binary(Op::DIV, x, s.Operand(inputs[1], layout));
}

int Invert(Site& s, const Layout& layout) {
  if (const auto result = InverseRoot(s, s.node().inputs[0], layout)) return *result;
  return s.Binary(Op::DIV, s.Scalar(1), s.In(0, layout));
}

// TFLite Micro has no POW, so the usual exponents are spelt out.
int Raise(Site& s, const Layout& layout) {
  const int x = s.Operand(s.node().inputs[0], layout);
  if (!s.Data(1) || s.Data(1)->size() != 1) return Combine(s, Op::POW, layout);
  const float exponent = s.Data(1)->Cast(Type::kFloat).floats()[0];
  if (exponent == 0.5F) return s.Unary(Op::SQRT, x);
  if (exponent == -0.5F) return s.Unary(Op::RSQRT, x);
  if (exponent == -1) return s.Binary(Op::DIV, s.Scalar(1), x);
  if (exponent == 1) return x;
  if (exponent != 2 && exponent != 3 && exponent != 4)
    return s.Binary(Op::POW, x, s.Scalar(exponent));
  const int square = s.Binary(Op::MUL, x, x);
  if (exponent == 2) return square;
  return s.Binary(Op::MUL, square, exponent == 3 ? x : square);
}

int Clip(Site& s, int x) {
  const float low = s.Has(1) ? s.Fixed(1).floats()[0] : -FLT_MAX;
  const float high = s.Has(2) ? s.Fixed(2).floats()[0] : FLT_MAX;
  if (low == 0 && high == 6) return s.Unary(Op::RELU6, x);
  if (low == 0) {
    x = s.Unary(Op::RELU, x);
  } else if (low > -FLT_MAX) {
    x = s.Binary(Op::MAXIMUM, x, s.Scalar(low));
  }
  return high < FLT_MAX ? s.Binary(Op::MINIMUM, x, s.Scalar(high)) : x;
}

// clip(a x + b, 0, 1) = relu6(6 a x + 6 b) / 6, and the RELU6 fuses into the sum.
int HardSigmoid(Site& s, int x) {
  const int scaled = Scale(s, x, 6 * s.node().Get("alpha", 0.2F));
  const int shifted = s.Binary(Op::ADD, scaled, s.Scalar(6 * s.node().Get("beta", 0.5F)));
  return Scale(s, s.Unary(Op::RELU6, shifted), 1.0F / 6);
}

int LeakyRelu(Site& s, int x) {
  const int y = s.Unary(Op::LEAKY_RELU, x);
  s.last().Edit<schema::LeakyReluT>().alpha = s.node().Get("alpha", 0.01F);
  return y;
}

// With any other alpha it is alpha elu(x) + (1 - alpha) relu(x).
int Elu(Site& s, int x) {
  const float alpha = s.node().Get("alpha", 1.0F);
  const int y = Scale(s, s.Unary(Op::ELU, x), alpha);
  if (alpha == 1) return y;
  return s.Binary(Op::ADD, y, Scale(s, s.Unary(Op::RELU, x), 1 - alpha));
}

// TFLite Micro has no GELU. The approximate form can do without it: as (1 + tanh u) / 2 is
// sigmoid(2 u), it is x sigmoid(k x (1 + 0.044715 x^2)) with k = 2 sqrt(2 / pi).
int Gelu(Site& s, int x) {
  if (s.node().Get<std::string>("approximate", "none") != "tanh") {
    const int y = s.Unary(Op::GELU, x);
    s.last().Edit<schema::GeluT>();
    return y;
  }
  const float k = 2 * std::sqrt(2 / std::numbers::pi_v<float>);
  const int bend = Scale(s, s.Binary(Op::MUL, x, x), 0.044715F * k);
  const int slope = s.Binary(Op::ADD, bend, s.Scalar(k));
  return s.Binary(Op::MUL, x, s.Unary(Op::LOGISTIC, s.Binary(Op::MUL, x, slope)));
}

int ParametricRelu(Site& s, int x) {
  Require(s.Chosen().size() <= 4, "it has more than 4 axes");
  return s.Binary(Op::PRELU, x, s.Operand(s.node().inputs[1], s.Chosen()));
}

// TensorFlow exports a layer norm as a batch norm whose mean and variance are computed.
int NormalizeByComputed(Site& s, int x) {
  const Layout layout = s.Chosen();
  const auto term = [&](size_t input) {
    Shape shape(layout.size(), 1);
    shape[Position(1, layout)] = s.InShape()[1];
    if (s.Data(input)) return s.Parameter(s.node().inputs[input], s.Data(input)->Reshaped(shape));
    return s.Reshape(s.In(input, {0}), shape);
  };
  const int variance = s.Binary(Op::ADD, term(4), s.Scalar(s.node().Get("epsilon", 1e-5F)));
  const int inverse = s.Unary(Op::RSQRT, variance);
  const int scale = s.Binary(Op::MUL, inverse, term(1));
  const int scaled = s.Binary(Op::MUL, s.Binary(Op::SUB, x, term(3)), scale);
  return s.Binary(Op::ADD, scaled, term(2));
}

// A batch norm that follows no layer is a product and a sum.
int NormalizeBatch(Site& s, int x) {
  Require(s.node().Int("training_mode", 0) == 0, "it is in training mode");
  Require(s.InShape().size() >= 2, "it has no axis of channels");
  for (const size_t input : {1, 2, 3, 4}) {
    Require(s.InShape(input) == Shape{s.InShape()[1]} &&
                s.source().trace.at(s.node().inputs[input]).type == Type::kFloat,
            "its statistics are not one float a channel");
  }
  if (!s.Data(1) || !s.Data(2) || !s.Data(3) || !s.Data(4)) return NormalizeByComputed(s, x);

  Shape shape(s.InShape().size() - 1, 1);
  shape[0] = s.InShape()[1];
  const auto term = [&](size_t input) { return s.Data(input)->Clone().Reshaped(shape); };
  const Tensor scale = term(1), shift = term(2), mean = term(3), variance = term(4);
  for (int64_t c = 0; c < shape[0]; ++c) {
    scale.floats()[c] /= std::sqrt(variance.floats()[c] + s.node().Get("epsilon", 1e-5F));
    shift.floats()[c] -= scale.floats()[c] * mean.floats()[c];
  }
  const int scaled = s.Binary(Op::MUL, x, s.Operand(s.node().inputs[1], scale, s.Chosen()));
  return s.Binary(Op::ADD, scaled, s.Operand(s.node().inputs[2], shift, s.Chosen()));
}

// A product with ones, since neither TFLite Micro nor Vela has TILE.
int Expand(Site& s, const Layout& layout) {
  std::ignore = s.Fixed(1);
  const int x = s.Operand(s.node().inputs[0], layout);
  Shape repeats = ShapeIn(layout, s.OutShape());
  const Shape sizes = s.Sizes(x);
  std::transform(repeats.rbegin(), repeats.rbegin() + std::ssize(sizes), sizes.rbegin(),
                 repeats.rbegin(), std::divides{});
  if (ElementCount(repeats) == 1) return x;
  const Tensor ones(Type::kFloat, repeats);
  std::ranges::fill(ones.floats(), 1);
  return s.Binary(Op::MUL, x, s.Floats(ones));
}

// The casts at the ports of a float16 model vanish, as the file has float32 there. So do those
// between the types of indices.
void Cast(Site& s) {
  const Model& model = s.source().model;
  const std::string& input = s.node().inputs[0];
  const Type from = s.source().trace.at(input).type;
  const auto to = static_cast<Type>(s.node().Int("to", 0));
  const bool half_input = from == Type::kFloat16 && !model.graph.Producer(input);
  const bool half_output =
      to == Type::kFloat16 && model.graph.Consumers(s.node().outputs[0]).empty();
  const auto is_index = [](Type type) { return type == Type::kInt32 || type == Type::kInt64; };
  if (from == to || (half_input && to == Type::kFloat) || (from == Type::kFloat && half_output) ||
      (is_index(from) && is_index(to))) {
    return s.Out(s.Memory(input, s.Chosen()), s.Chosen());
  }
  Require(to == Type::kFloat && from != Type::kFloat16,
          "it casts " + NameOf(from) + " to " + NameOf(to));
  s.Out(s.Unary(Op::CAST, s.Read(input, s.Chosen())), s.Chosen());
}

}  // namespace

Rules ElementwiseRules() {
  Rules rules = {
      {"BatchNormalization", OfOne(NormalizeBatch)},
      {"Cast", {Cast}},
      {"Clip", OfOne(Clip)},
      {"Div", OfMany(Divide)},
      {"Elu", OfOne(Elu)},
      {"Expand", OfMany(Expand)},
      {"Gelu", OfOne(Gelu)},
      {"HardSigmoid", OfOne(HardSigmoid)},
      {"LeakyRelu", OfOne(LeakyRelu)},
      {"Mean", OfMany([](Site& s, const Layout& layout) {
         return Scale(s, Combine(s, Op::ADD, layout), 1.0F / std::ssize(s.node().inputs));
       })},
      {"Neg", OfOne([](Site& s, int x) { return Scale(s, x, -1); })},  // NEG is float only.
      {"PRelu", OfOne(ParametricRelu)},
      {"Pow", OfMany(Raise)},
      {"Reciprocal", OfMany(Invert)},
  };
  const std::map<std::string, Op> unary = {
      {"Abs", Op::ABS},     {"Ceil", Op::CEIL},   {"Cos", Op::COS},
      {"Exp", Op::EXP},     {"Floor", Op::FLOOR}, {"HardSwish", Op::HARD_SWISH},
      {"Log", Op::LOG},     {"Relu", Op::RELU},   {"Sigmoid", Op::LOGISTIC},
      {"Round", Op::ROUND}, {"Sin", Op::SIN},     {"Sqrt", Op::SQRT},
      {"Tanh", Op::TANH}};
  for (const auto& [op, code] : unary)
    rules[op] = OfOne([code](Site& s, int x) { return s.Unary(code, x); });
  const std::map<std::string, Op> binary = {{"Add", Op::ADD},     {"Max", Op::MAXIMUM},
                                            {"Min", Op::MINIMUM}, {"Mul", Op::MUL},
                                            {"Sub", Op::SUB},     {"Sum", Op::ADD}};
  for (const auto& [op, code] : binary)
    rules[op] = OfMany([code](Site& s, const Layout& layout) { return Combine(s, code, layout); });
  return rules;
}

}  // namespace quantplan::tflite::from_onnx
