// Operators that work on each element alone, and so in any layout.
#include <numbers>

#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

using X = const Value&;

Rule Unary(std::function<Value(Site&, X)> compute) {
  return [compute = std::move(compute)](Site& s) {
    const Layout layout = s.LayoutOf(0);
    s.Out(compute(s, s.In(0, layout)), layout);
  };
}

Rule Binary(std::function<Value(Site&, X, X)> compute) {
  return [compute = std::move(compute)](Site& s) {
    const Layout layout = s.CommonLayout(2);
    const Value a = s.In(0, layout);
    s.Out(compute(s, a, s.In(1, layout)), layout);
  };
}

template <typename Options>
Rule Arithmetic(const char* op) {
  return Binary([=](Site& s, X a, X b) {
    return s.Activate(s.Emit(op, {a, b}), s.op().Get<Options>().fused);
  });
}

Rule Clamp(float low, float high) {
  return Unary([=](Site& s, X x) { return s.Emit("Clip", {x, s.Scalar(low), s.Scalar(high)}); });
}

// Has the divisor's sign. ONNX's Mod does that only for integers.
Value Remainder(Site& s, X a, X b) {
  if (!s.Info(0).is_float()) return s.Emit("Mod", {a, b});
  return s.Emit("Sub", {a, s.Emit("Mul", {b, s.Emit("Floor", {s.Emit("Div", {a, b})})})});
}

Value FloorQuotient(Site& s, X a, X b) {
  if (s.Info(0).is_float()) return s.Emit("Floor", {s.Emit("Div", {a, b})});
  return s.Emit("Div", {s.Emit("Sub", {a, Remainder(s, a, b)}), b});
}

// Spelt out, so that the slopes have a gradient too.
Value ParametricRelu(Site& s, X x, X slopes) {
  const Value positive = s.Emit("Relu", {x});
  return s.Emit("Add", {positive, s.Emit("Mul", {slopes, s.Emit("Sub", {x, positive})})});
}

// The angle of the point (x, y). Left of the origin it is half a turn from that of y / x.
Value Angle(Site& s, X y, X x) {
  constexpr float kPi = std::numbers::pi_v<float>;
  const Value zero = s.Scalar(0);
  const Value slope = s.Emit("Where", {s.Emit("Equal", {y, zero}), zero, s.Emit("Div", {y, x})});
  const Value half_turn =
      s.Emit("Where", {s.Emit("Less", {y, zero}), s.Scalar(-kPi), s.Scalar(kPi)});
  const Value turn = s.Emit("Where", {s.Emit("Less", {x, zero}), half_turn, zero});
  return s.Emit("Add", {s.Emit("Atan", {slope}), turn});
}

void Select(Site& s) {
  Value condition = s.In(0);
  // The older operator lets a list of conditions choose along the first axis.
  for (int axis = 1; s.op().code == Op::SELECT && s.Info(0).rank() == 1 && axis < s.Info(1).rank();
       ++axis)
    condition = s.Emit("Unsqueeze", {condition, s.List({axis})});
  s.Out(s.Emit("Where", {condition, s.In(1), s.In(2)}));
}

void AddAll(Site& s) {
  const Layout layout = s.CommonLayout(s.op().inputs.size());
  Value sum = s.In(0, layout);
  for (size_t i = 1; i < s.op().inputs.size(); ++i) sum = s.Emit("Add", {sum, s.In(i, layout)});
  s.Out(sum, layout);
}

Rule ComplexPart(int64_t part) {
  return
      [=](Site& s) { s.Out(s.Emit("Gather", {s.In(0), s.Index(part)}, {{"axis", int64_t{-1}}})); };
}

}  // namespace

Rules ElementwiseRules() {
  Rules rules = {
      {Op::ADD, Arithmetic<schema::AddT>("Add")},
      {Op::ADD_N, AddAll},
      {Op::ATAN2, Binary(Angle)},
      {Op::CAST, Unary([](Site& s, X x) { return s.Cast(x, TypeOf(s.Result().type)); })},
      {Op::COMPLEX_ABS,
       [](Site& s) {
         s.Out(s.Emit("ReduceL2", {s.In(0), s.List({-1})}, {{"keepdims", int64_t{0}}}));
       }},
      {Op::DIV, Arithmetic<schema::DivT>("Div")},
      {Op::FLOOR_DIV, Binary(FloorQuotient)},
      {Op::FLOOR_MOD, Binary(Remainder)},
      {Op::GELU, Unary([](Site& s, X x) {
         const std::string approximation =
             s.op().Get<schema::GeluT>().approximate ? "tanh" : "none";
         return s.Emit("Gelu", {x}, {{"approximate", approximation}});
       })},
      {Op::IMAG, ComplexPart(1)},
      {Op::LEAKY_RELU, Unary([](Site& s, X x) {
         return s.Emit("LeakyRelu", {x}, {{"alpha", s.op().Get<schema::LeakyReluT>().alpha}});
       })},
      {Op::MUL, Arithmetic<schema::MulT>("Mul")},
      {Op::NOT_EQUAL,
       Binary([](Site& s, X a, X b) { return s.Emit("Not", {s.Emit("Equal", {a, b})}); })},
      {Op::PRELU, Binary(ParametricRelu)},
      {Op::REAL, ComplexPart(0)},
      {Op::RELU6, Clamp(0, 6)},
      {Op::RELU_0_TO_1, Clamp(0, 1)},
      {Op::RELU_N1_TO_1, Clamp(-1, 1)},
      {Op::RSQRT, Unary([](Site& s, X x) { return s.Emit("Reciprocal", {s.Emit("Sqrt", {x})}); })},
      {Op::SELECT, Select},
      {Op::SELECT_V2, Select},
      {Op::SQUARE, Unary([](Site& s, X x) { return s.Emit("Mul", {x, x}); })},
      {Op::SQUARED_DIFFERENCE, Binary([](Site& s, X a, X b) {
         const Value difference = s.Emit("Sub", {a, b});
         return s.Emit("Mul", {difference, difference});
       })},
      {Op::SUB, Arithmetic<schema::SubT>("Sub")},
      {Op::ZEROS_LIKE, Unary([](Site& s, X x) {
         return s.Emit("Expand", {s.Scalar(0, TypeOf(s.Info(0).type)), s.Emit("Shape", {x})});
       })},
  };
  const std::map<Op, const char*> unary = {
      {Op::ABS, "Abs"},           {Op::CEIL, "Ceil"},
      {Op::COS, "Cos"},           {Op::DEQUANTIZE, "Identity"},
      {Op::ELU, "Elu"},           {Op::EXP, "Exp"},
      {Op::FLOOR, "Floor"},       {Op::HARD_SWISH, "HardSwish"},
      {Op::LOG, "Log"},           {Op::LOGICAL_NOT, "Not"},
      {Op::LOGISTIC, "Sigmoid"},  {Op::NEG, "Neg"},
      {Op::QUANTIZE, "Identity"}, {Op::RELU, "Relu"},
      {Op::ROUND, "Round"},       {Op::SIGN, "Sign"},
      {Op::SIN, "Sin"},           {Op::SQRT, "Sqrt"},
      {Op::TANH, "Tanh"}};
  for (const auto& [code, op] : unary) {
    rules[code] = Unary([op](Site& s, X x) { return s.Emit(op, {x}); });
  }
  const std::map<Op, const char*> binary = {{Op::BITWISE_XOR, "BitwiseXor"},
                                            {Op::EQUAL, "Equal"},
                                            {Op::GREATER, "Greater"},
                                            {Op::GREATER_EQUAL, "GreaterOrEqual"},
                                            {Op::LESS, "Less"},
                                            {Op::LESS_EQUAL, "LessOrEqual"},
                                            {Op::LOGICAL_AND, "And"},
                                            {Op::LOGICAL_OR, "Or"},
                                            {Op::MAXIMUM, "Max"},
                                            {Op::MINIMUM, "Min"},
                                            {Op::POW, "Pow"}};
  for (const auto& [code, op] : binary) {
    rules[code] = Binary([op](Site& s, X a, X b) { return s.Emit(op, {a, b}); });
  }
  return rules;
}

}  // namespace quantplan::tflite::lowering
