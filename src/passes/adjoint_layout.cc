// Gradients of operators that move, select or interpolate values.
#include <algorithm>
#include <numeric>

#include "src/passes/adjoint_rules.h"

namespace quantplan::adjoint {
namespace {

constexpr int64_t kExactInFloat = 1 << 24;

// Sums each element of the gradient into its slot. It adds, since one slot may be read many times.
Value Scatter(const Site& s, const Value& slots, int64_t slot_count) {
  const Value zeros = Constant(s.tape, Tensor(Type::kFloat, {slot_count}));
  return Op("ScatterElements", {zeros, Reshape(slots, {-1}), Reshape(s.g(), {-1})},
            {{"reduction", std::string("add")}});
}

// Runs the operator on the numbers 1, 2, 3, ... to learn where each output came from. Padding comes
// from nowhere, and gets slot 0.
std::optional<Value> Unselect(const Site& s) {
  const Shape& shape = s.ShapeOf(s.x());
  const int64_t size = ElementCount(shape);
  if (size >= kExactInFloat) return std::nullopt;
  const Tensor numbers(Type::kFloat, shape);
  std::iota(numbers.floats().begin(), numbers.floats().end(), 1.0F);
  std::vector<Value> inputs = {Constant(s.tape, numbers)};
  for (size_t i = 1; i < s.node.inputs.size(); ++i) {
    inputs.push_back(s.node.op == "Pad" && i == 2 ? Value{} : s.In(i));
  }
  const Value sources = Op("Cast", {Op(s.node.op, inputs, s.node.attributes)},
                           {{"to", static_cast<int64_t>(Type::kInt64)}});
  const Value sums = Scatter(s, sources, size + 1);
  return Reshape(Op("Slice", {sums, List(sums, {1}), List(sums, {size + 1})}), shape);
}

// Interpolation is a matrix along each axis, and resizing an identity matrix reveals it.
std::optional<Value> Unresize(const Site& s) {
  if (s.node.Get<std::string>("mode", "nearest") == "nearest") return Unselect(s);
  const Shape& from = s.ShapeOf(s.x());
  const Shape& to = s.ShapeOf(s.y());
  const auto transform = s.node.Get<std::string>("coordinate_transformation_mode", "");
  if (from.size() != 4 || from[0] != to[0] || from[1] != to[1] ||
      s.node.attributes.contains("axes") || transform == "tf_crop_and_resize") {
    return std::nullopt;
  }
  Value g = s.g();
  for (const int axis : {2, 3}) {
    Shape shape = {from[axis], 1, 1, 1};
    shape[axis] = from[axis];
    const Tensor identity(Type::kFloat, shape);
    for (int64_t i = 0; i < from[axis]; ++i) identity.floats()[i * from[axis] + i] = 1;
    std::vector<Value> inputs = {Constant(s.tape, identity), {}, {}};
    if (s.In(3).name.empty()) {
      const Tensor only(Type::kFloat, {4});
      only.floats()[axis] = 1;
      inputs[2] = 1 + Constant(s.tape, only) * (s.In(2) - 1);
    } else {
      shape[axis] = to[axis];
      inputs.push_back(List(g, shape));
    }
    const Value matrix = Reshape(Op("Resize", inputs, s.node.attributes), {from[axis], to[axis]});
    g = axis == 2 ? Op("MatMul", {matrix, g}) : Op("MatMul", {g, Op("Transpose", {matrix})});
  }
  return g;
}

Value Unconcat(const Site& s) {
  const int64_t axis = s.Axis(0);
  int64_t begin = 0;
  for (size_t i = 0; i < s.index; ++i) begin += s.ShapeOf(s.In(i))[axis];
  const int64_t end = begin + s.ShapeOf(s.x())[axis];
  return Op("Slice", {s.g(), List(s.g(), {begin}), List(s.g(), {end}), List(s.g(), {axis})});
}

Value Unsplit(const Site& s) {
  std::vector<Value> parts = s.output_gradients;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].name.empty()) continue;
    parts[i] = Constant(s.tape, Tensor(Type::kFloat, s.tape.trace.at(s.node.outputs[i]).shape));
  }
  return Op("Concat", parts, {{"axis", s.Axis(0)}});
}

Value Untranspose(const Site& s) {
  const Ints forward = s.node.Get("perm", Ints{});
  if (forward.empty()) return Op("Transpose", {s.g()});
  Ints backward(forward.size());
  for (int64_t i = 0; const int64_t axis : forward) backward[axis] = i++;
  return Op("Transpose", {s.g()}, {{"perm", backward}});
}

Value Unpool(const Site& s) {
  Attributes attributes = s.node.attributes;
  attributes.erase("storage_order");
  const Shape& shape = s.ShapeOf(s.x());
  return Reshape(Scatter(s, Op("MaxPool", {s.x()}, attributes, 1), ElementCount(shape)), shape);
}

}  // namespace

Rules LayoutRules() {
  Rules rules = {
      {"Concat", Unconcat},
      {"Expand", OfData([](const Site& s) { return s.Unbroadcast(s.g()); })},
      {"MaxPool", OfData(Unpool)},
      {"Resize", OfData(Unresize)},
      {"Split", OfData(Unsplit)},
      {"Transpose", OfData(Untranspose)},
  };
  for (const char* op : {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}) {
    rules[op] = OfData([](const Site& s) { return Reshape(s.g(), s.ShapeOf(s.x())); });
  }
  for (const char* op : {"DepthToSpace", "Gather", "GatherElements", "GatherND", "Pad", "Slice",
                         "SpaceToDepth", "Tile", "Trilu"}) {
    rules[op] = OfData(Unselect);
  }
  return rules;
}

}  // namespace quantplan::adjoint
