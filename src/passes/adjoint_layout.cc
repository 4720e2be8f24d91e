// Gradients of operators that move, select or interpolate values.
#include <algorithm>
#include <numeric>

#include "src/passes/adjoint_rules.h"

namespace quantplan::adjoint {
namespace {

// Positions are carried as floats, which hold every whole number up to this.
constexpr int64_t kExactInFloat = 1 << 24;

// Sums each element of the gradient into its slot. It adds, since one slot may be read many times.
Value Scatter(const Site& s, const Value& slots, int64_t slot_count) {
  const Value zeros = Zeros(s.tape, {slot_count});
  return Op("ScatterElements", {zeros, Reshape(slots, {-1}), Reshape(s.g(), {-1})},
            {{"reduction", std::string("add")}});
}

// Runs `select` on the numbers 1, 2, 3, ... to learn where each output came from. Padding comes
// from nowhere, and gets slot 0.
std::optional<Value> FollowBack(const Site& s, const Shape& shape,
                                const std::function<Value(const Value&)>& select) {
  const int64_t size = ElementCount(shape);
  if (size >= kExactInFloat) return std::nullopt;
  const Tensor numbers(Type::kFloat, shape);
  std::iota(numbers.floats().begin(), numbers.floats().end(), 1.0F);
  const Value sources =
      Op("Cast", {select(Constant(s.tape, numbers))}, {{"to", static_cast<int64_t>(Type::kInt64)}});
  return Reshape(Slice(Scatter(s, sources, size + 1), 0, 1, size + 1), shape);
}

// The node again, on other data, and padding with zeros.
Value Rerun(const Node& node, const Value& data) {
  std::vector<Value> inputs = {data};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    inputs.push_back({data.tape, node.op == "Pad" && i == 2 ? "" : node.inputs[i]});
  }
  Attributes attributes = node.attributes;
  attributes.erase("extrapolation_value");
  return Op(node.op, inputs, attributes);
}

std::optional<Value> Unselect(const Site& s) {
  return FollowBack(s, s.ShapeOf(s.x()),
                    [&](const Value& numbers) { return Rerun(s.node, numbers); });
}

// The gradient at a sequence is held as that at the tensor which was split to make it.
std::optional<Value> Unpick(const Site& s) {
  const Node* split = s.tape.model.graph.Producer(s.x().name);
  if (!split || !split->Is("SplitToSequence")) return std::nullopt;
  return FollowBack(s, s.tape.trace.at(split->inputs[0]).shape,
                    [&](const Value& numbers) { return Rerun(s.node, Rerun(*split, numbers)); });
}

std::optional<Value> Unscatter(const Site& s) {
  const auto reduction = s.node.Get<std::string>("reduction", "none");
  if (reduction != "none" && reduction != "add") return std::nullopt;
  if (s.index == 2) return Op("GatherND", {s.g(), s.In(1)});
  if (reduction == "add") return s.g();
  return Op("ScatterND", {s.g(), s.In(1), Zeros(s.tape, s.ShapeOf(s.In(2)))});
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
      // The scale must stay exact, since the output's size is its product rounded down.
      const Value mask = Constant(s.tape, only);
      inputs[2] = mask * s.In(2) + (1 - mask);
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
  return Slice(s.g(), axis, begin, begin + s.ShapeOf(s.x())[axis]);
}

Value Unsplit(const Site& s) {
  std::vector<Value> parts = s.output_gradients;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].name.empty()) continue;
    parts[i] = Zeros(s.tape, s.tape.trace.at(s.node.outputs[i]).shape);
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

// Each value goes back to the place that its index names.
Value Unsort(const Site& s) {
  const Value indices{&s.tape, s.node.outputs[1]};
  return Op("ScatterElements", {Zeros(s.tape, s.ShapeOf(s.x())), indices, s.g()},
            {{"axis", s.node.Int("axis", -1)}});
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
      {"ScatterND", Unscatter},
      {"SequenceAt", OfData(Unpick)},
      {"Split", OfData(Unsplit)},
      {"SplitToSequence", OfData([](const Site& s) { return s.g(); })},
      {"TopK", OfData(Unsort)},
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
