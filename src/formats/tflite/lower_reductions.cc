// Operators that sum, compare or normalise along axes.
#include <set>

#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

using enum Layout;

void Reduce(Site& s, const std::string& op) {
  const bool keep = s.op().Get<schema::ReduceT>().keep_rank;
  const Attributes attributes = {{"keepdims", int64_t{keep}}, {"noop_with_empty_axes", int64_t{1}}};
  if (!s.Info(1).is_constant()) {
    return s.Out(
        s.Emit(op, {s.In(0), s.Emit("Reshape", {s.InAsInt64(1), s.List({-1})})}, attributes));
  }
  std::set<int64_t> axes;
  for (const int64_t axis : s.Numbers(1)) axes.insert(axis < 0 ? axis + s.Info(0).rank() : axis);
  // Without height and width, the two layouts are the same.
  const bool spatial = axes == std::set<int64_t>{1, 2};
  const Layout layout = keep || spatial ? s.LayoutOf(0) : kNative;
  Ints moved;
  for (const int64_t axis : axes) moved.push_back(s.Axis(axis, layout));
  s.Out(s.Emit(op, {s.In(0, layout), s.List(moved)}, attributes), keep ? layout : kNative);
}

Rule FindExtreme(const char* op) {
  return [=](Site& s) {
    const Value index = s.Emit(op, {s.In(0)}, {{"axis", s.Number(1)}, {"keepdims", int64_t{0}}});
    s.Out(s.Cast(index, TypeOf(s.Result().type)));
  };
}

void Softmax(Site& s) {
  const float beta = s.op().Get<schema::SoftmaxT>().beta;
  // An output is taken for class scores only if no transpose follows its Softmax.
  const Layout layout = s.OutputLayout();
  Value x = s.In(0, layout);
  if (beta != 1) x = s.Emit("Mul", {x, s.Scalar(beta)});
  Attributes attributes;
  if (layout == kChannelsFirst) attributes["axis"] = s.Axis(-1, layout);
  s.Out(s.Emit("Softmax", {x}, attributes), layout);
}

void NormalizeLength(Site& s) {
  const Value length = s.Emit("ReduceL2", {s.In(0), s.List({-1})});
  s.Out(s.Emit("Div", {s.In(0), s.Emit("Max", {length, s.Scalar(1e-6F)})}));
}

void RunningSum(Site& s) {
  const auto options = s.op().Get<schema::CumsumT>();
  s.Out(s.Emit("CumSum", {s.In(0), s.Index(s.Number(1))},
               {{"exclusive", int64_t{options.exclusive}}, {"reverse", int64_t{options.reverse}}}));
}

// The values are gathered again, since that has a gradient rule.
void Largest(Site& s) {
  const Value count = s.Info(1).is_constant() ? s.List({s.Number(1)})
                                              : s.Emit("Reshape", {s.InAsInt64(1), s.List({1})});
  const Value indices = s.EmitMany("TopK", {s.In(0), count}, {}, 2)[1];
  s.Out(s.Emit("GatherElements", {s.In(0), indices}, {{"axis", int64_t{-1}}}));
  s.Out(s.Cast(indices, Type::kInt32), kNative, 1);
}

}  // namespace

Rules ReductionRules() {
  Rules rules = {
      {Op::ARG_MAX, FindExtreme("ArgMax")},
      {Op::ARG_MIN, FindExtreme("ArgMin")},
      {Op::CUMSUM, RunningSum},
      {Op::L2_NORMALIZATION, NormalizeLength},
      {Op::LOG_SOFTMAX, [](Site& s) { s.Out(s.Emit("LogSoftmax", {s.In(0)})); }},
      {Op::SOFTMAX, Softmax},
      {Op::TOPK_V2, Largest},
  };
  const std::map<Op, const char*> reductions = {
      {Op::MEAN, "ReduceMean"},      {Op::REDUCE_ALL, "ReduceMin"}, {Op::REDUCE_ANY, "ReduceMax"},
      {Op::REDUCE_MAX, "ReduceMax"}, {Op::REDUCE_MIN, "ReduceMin"}, {Op::REDUCE_PROD, "ReduceProd"},
      {Op::SUM, "ReduceSum"}};
  for (const auto& [code, op] : reductions) rules[code] = [op](Site& s) { Reduce(s, op); };
  return rules;
}

}  // namespace quantplan::tflite::lowering
