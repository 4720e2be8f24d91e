#include "src/export/value_bounds.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

using MaybeBounds = std::optional<ValueBounds>;

// For a function that is monotone in each operand, the extremes are at the corners.
template <typename Function>
ValueBounds AtCorners(ValueBounds a, ValueBounds b, Function f) {
  const auto [low, high] =
      std::minmax({f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)});
  return {low, high};
}

ValueBounds Hull(ValueBounds a, ValueBounds b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

MaybeBounds OfTwo(const Node& node, ValueBounds a, ValueBounds b) {
  if (node.Is("Add") || node.Is("Sum")) return AtCorners(a, b, std::plus{});
  if (node.Is("Sub")) return AtCorners(a, b, std::minus{});
  if (node.Is("Mul")) return AtCorners(a, b, std::multiplies{});
  if (node.Is("Div") && (b.low > 0 || b.high < 0)) return AtCorners(a, b, std::divides{});
  if (node.Is("PRelu")) return Hull(a, AtCorners({std::min(a.low, 0.0F), 0}, b, std::multiplies{}));
  if (node.Is("Concat") || node.Is("Max") || node.Is("Min")) return Hull(a, b);
  return std::nullopt;
}

class Bounder {
 public:
  Bounder(const Model& model, const std::map<std::string, ValueBounds>& known)
      : model_(model), known_(known) {}

  [[nodiscard]] MaybeBounds OfResult(const Node& node) const {
    if (node.Is("Softmax") || node.Is("Sigmoid") || node.Is("HardSigmoid")) return {{0, 1}};
    if (node.Is("Tanh") || node.Is("Erf")) return {{-1, 1}};
    const MaybeBounds first = Of(node.Input(0));
    if (node.Is("Clip")) return Clipped(node, first.value_or(ValueBounds{-INFINITY, INFINITY}));
    if (!first) return std::nullopt;
    if (const MaybeBounds bounds = OfOne(node, *first)) return bounds;
    if (node.inputs.size() < 2) return std::nullopt;
    MaybeBounds bounds = first;
    for (size_t i = 1; bounds && i < node.inputs.size(); ++i) {
      const MaybeBounds next = Of(node.inputs[i]);
      bounds = next ? OfTwo(node, *bounds, *next) : std::nullopt;
    }
    return bounds;
  }

 private:
  [[nodiscard]] MaybeBounds Of(const std::string& tensor) const {
    if (known_.contains(tensor)) return known_.at(tensor);
    const Tensor* constant = model_.Constant(tensor);
    if (!constant || constant->type() != Type::kFloat || constant->size() == 0) return std::nullopt;
    const auto [low, high] = std::ranges::minmax(constant->floats());
    return {{low, high}};
  }

  [[nodiscard]] MaybeBounds Clipped(const Node& node, ValueBounds x) const {
    const MaybeBounds least = node.Input(1).empty() ? x : Of(node.Input(1));
    if (!least) return std::nullopt;
    x = {std::max(x.low, least->low), std::max(x.high, least->high)};
    const MaybeBounds most = node.Input(2).empty() ? x : Of(node.Input(2));
    if (!most) return std::nullopt;
    return {{std::min(x.low, most->low), std::min(x.high, most->high)}};
  }

  [[nodiscard]] MaybeBounds OfOne(const Node& node, ValueBounds x) const {
    const ValueBounds positive{std::max(x.low, 0.0F), std::max(x.high, 0.0F)};
    if (node.Is("Relu")) return positive;
    if (node.Is("HardSwish")) return {{-0.375F, positive.high}};  // Its least is at -1.5.
    const auto type = static_cast<Type>(node.Int("to", 0));
    if (node.Is("Cast") && (type == Type::kFloat || type == Type::kFloat16)) return x;
    if (node.Is("Exp")) return {{std::exp(x.low), std::exp(x.high)}};
    if (node.Is("Sqrt")) return {{std::sqrt(positive.low), std::sqrt(positive.high)}};
    if (node.Is("LeakyRelu")) {
      const float slope = node.Get("alpha", 0.01F);
      return Hull(positive,
                  AtCorners({std::min(x.low, 0.0F), 0}, {slope, slope}, std::multiplies{}));
    }
    // These select or average their input's values, and any zeros that pad it.
    const Role role = RoleOf(node, model_);
    const bool interpolates = node.Is("Resize") && node.Get<std::string>("mode", "") == "linear" &&
                              node.Get("extrapolation_value", 0.0F) == 0;
    const bool averages = node.Is("AveragePool") || node.Is("GlobalAveragePool") ||
                          node.Is("ReduceMean") || interpolates;
    if (role == Role::kView || role == Role::kMove || averages || node.Is("ReduceMax"))
      return Hull(x, {});
    return std::nullopt;
  }

  const Model& model_;
  const std::map<std::string, ValueBounds>& known_;
};

}  // namespace

void PropagateBounds(const Model& model, std::map<std::string, ValueBounds>& known) {
  const Bounder bounder(model, known);
  for (const Node& node : model.graph.nodes()) {
    const MaybeBounds bounds = bounder.OfResult(node);
    if (!bounds || !std::isfinite(bounds->high - bounds->low)) continue;
    for (const std::string& output : node.outputs) {
      if (!output.empty()) known.emplace(output, *bounds);
    }
  }
}

}  // namespace quantplan
