// Gradients of reductions, and of the normalisations that are built on them.
#include <numeric>
#include <utility>

#include "src/passes/adjoint_rules.h"

namespace quantplan::adjoint {
namespace {

Ints AxesFrom(int64_t first, const Shape& shape) {
  Ints axes(shape.size() - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value Reduce(const std::string& op, const Value& value, const Ints& axes) {
  return Op(op, {value, List(value, axes)});
}

// A reduction's output and its gradient, with the reduced axes kept so that they broadcast.
struct Reduced {
  Ints axes;
  Value y, g;
  double count = 1;
};

Rule OfReduction(Value (*rule)(const Site&, const Reduced&)) {
  return OfData([=](const Site& s) -> Value {
    Shape kept = s.ShapeOf(s.x());
    Reduced reduced;
    if (!s.In(1).name.empty()) reduced.axes = s.tape.trace.at(s.In(1).name).values;
    if (reduced.axes.empty() && !s.node.Int("noop_with_empty_axes", 0)) {
      reduced.axes = AxesFrom(s.node.op.starts_with("Global") ? 2 : 0, kept);
    }
    for (const int64_t axis : reduced.axes) {
      reduced.count *=
          static_cast<double>(std::exchange(kept[axis < 0 ? axis + kept.size() : axis], 1));
    }
    reduced.y = Reshape(s.y(), kept);
    reduced.g = Reshape(s.g(), kept);
    return Op("Expand", {rule(s, reduced), List(s.g(), s.ShapeOf(s.x()))});
  });
}

Value OfMean(const Site& /*site*/, const Reduced& r) { return r.g / r.count; }

// Ties share the gradient.
Value OfExtreme(const Site& s, const Reduced& r) {
  const Value winners = Indicator("Equal", s.x(), r.y);
  return winners * (r.g / Reduce("ReduceSum", winners, r.axes));
}

// For n = (x - mean) / deviation over `axes`, given the gradient at n.
Value Unnormalize(const Site& s, const Value& x, const Value& g, const Ints& axes) {
  const auto mean = [&](const Value& value) { return Reduce("ReduceMean", value, axes); };
  const Value centred = x - mean(x);
  const Value deviation = Op("Sqrt", {mean(centred * centred) + s.node.Get("epsilon", 1e-5F)});
  const Value n = centred / deviation;
  return (g - mean(g) - n * mean(g * n)) / deviation;
}

Value AlongChannels(const Site& s, const Value& per_channel) {
  Shape shape(s.ShapeOf(s.x()).size() - 1, 1);
  shape[0] = -1;
  return Reshape(per_channel, shape);
}

}  // namespace

Rules ReductionRules() {
  using S = const Site&;
  using R = const Reduced&;
  return {
      {"BatchNormalization", OfData([](S s) {
         const Value deviation = Op("Sqrt", {s.In(4) + s.node.Get("epsilon", 1e-5F)});
         return s.g() * AlongChannels(s, s.In(1) / deviation);
       })},
      {"GlobalAveragePool", OfReduction(OfMean)},
      {"GlobalMaxPool", OfReduction(OfExtreme)},
      {"GroupNormalization", OfData([](S s) {
         const Shape& shape = s.ShapeOf(s.x());
         const Shape grouped = {shape[0], s.node.Int("num_groups", 1), -1};
         const Value g = Reshape(s.g() * AlongChannels(s, s.In(1)), grouped);
         return Reshape(Unnormalize(s, Reshape(s.x(), grouped), g, {2}), shape);
       })},
      {"CumSum", OfData([](S s) {
         Attributes attributes = s.node.attributes;
         attributes["reverse"] = 1 - s.node.Int("reverse", 0);
         return Op("CumSum", {s.g(), s.In(1)}, attributes);
       })},
      {"InstanceNormalization", OfData([](S s) {
         return Unnormalize(s, s.x(), s.g() * AlongChannels(s, s.In(1)),
                            AxesFrom(2, s.ShapeOf(s.x())));
       })},
      {"LayerNormalization", OfData([](S s) {
         return Unnormalize(s, s.x(), s.g() * s.In(1), AxesFrom(s.Axis(-1), s.ShapeOf(s.x())));
       })},
      {"LogSoftmax", OfData([](S s) {
         return s.g() - Op("Exp", {s.y()}) * Reduce("ReduceSum", s.g(), {s.Axis(-1)});
       })},
      {"RMSNormalization", OfData([](S s) {
         const Ints axes = AxesFrom(s.Axis(-1), s.ShapeOf(s.x()));
         const Value square =
             Reduce("ReduceMean", s.x() * s.x(), axes) + s.node.Get("epsilon", 1e-5F);
         const Value g = s.g() * s.In(1);
         return (g - s.x() * (Reduce("ReduceMean", g * s.x(), axes) / square)) /
                Op("Sqrt", {square});
       })},
      {"ReduceL2", OfReduction([](S s, R r) { return s.x() * (r.g / Binary("Max", r.y, 1e-20)); })},
      {"ReduceMax", OfReduction(OfExtreme)},
      {"ReduceMean", OfReduction(OfMean)},
      {"ReduceMin", OfReduction(OfExtreme)},
      {"ReduceSum", OfReduction([](S /*site*/, R r) { return r.g; })},
      {"ReduceSumSquare", OfReduction([](S s, R r) { return s.x() * (2 * r.g); })},
      {"Softmax", OfData([](S s) {
         return s.y() * (s.g() - Reduce("ReduceSum", s.g() * s.y(), {s.Axis(-1)}));
       })},
  };
}

}  // namespace quantplan::adjoint
