// Gradients of operators that treat each element alone.
#include <numbers>

#include "src/passes/adjoint_rules.h"

namespace quantplan::adjoint {
namespace {

// For y = f(x), given f'.
Rule Slope(Value (*slope)(const Site&)) {
  return OfData([=](const Site& s) { return s.g() * slope(s); });
}

Value Positive(const Value& value) { return Indicator("Greater", value, 0); }

Value Between(const Value& value, double low, double high) {
  return Indicator("Greater", value, low) * Indicator("Less", value, high);
}

Value Bell(const Value& value) { return Op("Exp", {value * value * -1}); }

Value GeluSlope(const Site& s) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Value x = s.x();
  if (s.node.Get<std::string>("approximate", "none") == "none") {
    return 0.5 + 0.5 * Op("Erf", {x / sqrt2}) + x * Bell(x / sqrt2) * (inv_sqrtpi / sqrt2);
  }
  constexpr double kCubic = 0.044715;
  const Value t = Op("Tanh", {sqrt2 * inv_sqrtpi * x * (1 + kCubic * x * x)});
  return 0.5 * (1 + t + x * (1 - t * t) * (sqrt2 * inv_sqrtpi) * (1 + 3 * kCubic * x * x));
}

// The gradient goes to whichever input was selected.
Value Selected(const Site& s) { return s.Unbroadcast(s.g() * Indicator("Equal", s.x(), s.y())); }

Value Power(const Site& s) {
  const Value n = Op("CastLike", {s.In(1), s.x()});
  const Value slope = n * Op("Pow", {s.x(), n - 1});
  // A root is infinitely steep at zero, where the value is exact anyway.
  return s.Unbroadcast(s.g() * Op("Where", {Op("IsInf", {slope}), s.x(), slope}));
}

}  // namespace

Rules ElementwiseRules() {
  using S = const Site&;
  const Rule unchanged = OfData([](S s) { return s.g(); });
  const Rule reads_only_shape = [](S s) { return Zeros(s.tape, s.ShapeOf(s.x())); };
  return {
      {"RandomNormalLike", reads_only_shape},
      {"RandomUniformLike", reads_only_shape},
      {"Abs", Slope([](S s) { return Op("Sign", {s.x()}); })},
      {"Add", [](S s) { return s.Unbroadcast(s.g()); }},
      {"Cast", unchanged},
      {"CastLike", [](S s) { return s.index == 0 ? s.g() : Zeros(s.tape, s.ShapeOf(s.x())); }},
      {"Clip", OfData([](S s) {
         Value g = s.g();
         if (!s.In(1).name.empty()) g = g * Indicator("Greater", s.y(), s.In(1));
         if (!s.In(2).name.empty()) g = g * Indicator("Less", s.y(), s.In(2));
         return g;
       })},
      {"Cos", Slope([](S s) { return Op("Sin", {s.x()}) * -1; })},
      {"Div",
       [](S s) { return s.Unbroadcast((s.index == 0 ? s.g() : s.g() * s.y() * -1) / s.In(1)); }},
      {"Dropout", unchanged},
      {"Elu", Slope([](S s) {
         return Positive(s.x()) + (1 - Positive(s.x())) * (s.y() + s.node.Get("alpha", 1.0F));
       })},
      {"Erf", Slope([](S s) { return 2 * std::numbers::inv_sqrtpi * Bell(s.x()); })},
      {"Exp", Slope([](S s) { return s.y(); })},
      {"Gelu", Slope(GeluSlope)},
      {"HardSigmoid", Slope([](S s) { return Between(s.y(), 0, 1) * s.node.Get("alpha", 0.2F); })},
      {"HardSwish", Slope([](S s) {
         return Between(s.x(), -3, 3) * (s.x() / 3 + 0.5) + Indicator("GreaterOrEqual", s.x(), 3);
       })},
      {"Identity", unchanged},
      {"LeakyRelu", Slope([](S s) {
         const float alpha = s.node.Get("alpha", 0.01F);
         return alpha + (1 - alpha) * Positive(s.x());
       })},
      {"Log", OfData([](S s) { return s.g() / s.x(); })},
      {"Max", Selected},
      {"Min", Selected},
      {"Mish", Slope([](S s) {
         const Value t = Op("Tanh", {Op("Softplus", {s.x()})});
         return t + s.x() * (1 - t * t) * Op("Sigmoid", {s.x()});
       })},
      {"Mul", [](S s) { return s.Unbroadcast(s.g() * s.In(1 - s.index)); }},
      {"Neg", OfData([](S s) { return s.g() * -1; })},
      {"PRelu", Slope([](S s) { return s.In(1) + (1 - s.In(1)) * Positive(s.x()); })},
      {"Pow", OfData(Power)},
      {"Reciprocal", Slope([](S s) { return s.y() * s.y() * -1; })},
      {"Relu", Slope([](S s) { return Positive(s.y()); })},
      {"Sigmoid", Slope([](S s) { return s.y() * (1 - s.y()); })},
      {"Sin", Slope([](S s) { return Op("Cos", {s.x()}); })},
      {"Softplus", Slope([](S s) { return Op("Sigmoid", {s.x()}); })},
      {"Sqrt", Slope([](S s) { return 0.5 * Positive(s.y()) / Binary("Max", s.y(), 1e-20); })},
      {"Sub", [](S s) { return s.Unbroadcast(s.index == 0 ? s.g() : s.g() * -1); }},
      {"Sum", [](S s) { return s.Unbroadcast(s.g()); }},
      {"Tanh", Slope([](S s) { return 1 - s.y() * s.y(); })},
      {"Where",
       [](S s) {
         const Value taken = Op("CastLike", {s.In(0), s.g()});
         return s.Unbroadcast(s.g() * (s.index == 1 ? taken : 1 - taken));
       }},
  };
}

}  // namespace quantplan::adjoint
