// Operators that join, cut, pick or pad.
#include <algorithm>
#include <cmath>

#include "src/formats/tflite/from_onnx/site.h"

namespace quantplan::tflite::from_onnx {
namespace {

int64_t AxisOf(const Site& s) {
  return FromStart(s.node().Int("axis", 0), std::ssize(s.InShape()));
}

// The axes that an optional input lists, or else the first few.
Ints ListedAxes(const Site& s, size_t input, int64_t count) {
  Ints axes = s.Has(input) ? s.Fixed(input).ToInt64s() : SourceLayout(count);
  for (int64_t& axis : axes) axis = FromStart(axis, std::ssize(s.InShape()));
  return axes;
}

void Concat(Site& s) {
  const Layout layout = s.Chosen();
  std::vector<int> parts;
  for (size_t i = 0; i < s.node().inputs.size(); ++i) {
    if (ElementCount(s.InShape(i)) > 0) parts.push_back(s.In(i, layout));
  }
  Require(!parts.empty(), "its result is empty");
  s.Out(s.Concatenate(parts, Position(AxisOf(s), layout)), layout);
}

// By concatenation, since TFLite Micro has no TILE.
void Tile(Site& s) {
  const Layout layout = s.Chosen();
  const Ints repeats = Arrange(s.Fixed(1).ToInt64s(), layout, 1);
  Require(ElementCount(repeats) > 0, "its result is empty");
  int x = s.In(0, layout);
  for (int64_t axis = 0; axis < std::ssize(layout); ++axis)
    x = s.Concatenate(std::vector<int>(repeats[axis], x), axis);
  s.Out(x, layout);
}

void Split(Site& s) {
  if (s.Has(1)) std::ignore = s.Fixed(1);
  const Layout layout = s.Chosen();
  const int x = s.In(0, layout);
  const size_t count = s.node().outputs.size();
  if (count == 1) return s.Out(x, layout);
  Ints sizes;
  for (size_t i = 0; i < count; ++i) sizes.push_back(s.OutShape(i)[AxisOf(s)]);
  const int axis = s.Integers({Position(AxisOf(s), layout)}, {});
  s.Out(s.Emit(Op::SPLIT_V, {x, s.Integers(sizes), axis}, ShapeIn(layout, s.OutShape())), layout);
  s.last().Edit<schema::SplitSizesT>().count = static_cast<int>(count);
  for (size_t i = 1; i < count; ++i) {
    const int part = s.AddTensor(ShapeIn(layout, s.OutShape(i)));
    s.last().outputs.push_back(part);
    s.Out(part, layout, i);
  }
}

int StridedSlice(Site& s, int x, const Ints& begin, const Ints& steps, const Shape& shape) {
  const Shape whole = s.Sizes(x);
  schema::StridedSliceT masks;
  Ints end;
  for (size_t i = 0; i < shape.size(); ++i) {
    const int64_t final_index = begin[i] + (shape[i] - 1) * steps[i];
    end.push_back(final_index + (steps[i] > 0 ? 1 : -1));
    if (begin[i] == 0 && steps[i] > 0) masks.no_begin |= 1 << i;
    if (end[i] < 0 || end[i] == whole[i]) masks.no_end |= 1 << i;
  }
  const int y =
      s.Emit(Op::STRIDED_SLICE, {x, s.Integers(begin), s.Integers(end), s.Integers(steps)}, shape);
  s.last().Edit<schema::StridedSliceT>() = masks;
  return y;
}

// The ends need no reading, as the result's shape is known.
void Slice(Site& s) {
  const Ints starts = s.Fixed(1).ToInt64s();
  std::ignore = s.Fixed(2);
  const Ints axes = ListedAxes(s, 3, std::ssize(starts));
  const Layout layout = s.Chosen();
  const int x = s.In(0, layout);
  const Shape whole = s.Sizes(x);
  const Shape shape = ShapeIn(layout, s.OutShape());
  Ints begin(layout.size(), 0);
  Ints steps(layout.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t at = Position(axes[i], layout);
    begin[at] = std::clamp<int64_t>(FromStart(starts[i], whole[at]), 0, whole[at] - 1);
    if (s.Has(4)) steps[at] = s.Fixed(4).ToInt64s()[i];
    if (shape[at] == 1) steps[at] = 1;
  }
  const bool contiguous = steps == Ints(layout.size(), 1);
  s.Out(contiguous ? s.Slice(x, begin, shape) : StridedSlice(s, x, begin, steps, shape), layout);
}

// Only a list of fixed indices, or one, leaves the other axes where they are.
Ties GatherTies(const Node& node, const Source& source) {
  const Tensor* indices = source.model.Constant(node.inputs[1]);
  if (!indices || indices->rank() > 1) return {Tie::kSource, Tie::kSource};
  if (indices->rank() == 1) return {};
  return TiesDropping({FromStart(node.Int("axis", 0), source.RankOf(node.inputs[0]))});
}

int EmitGather(Site& s, int x, int indices, int64_t axis, const Shape& shape) {
  const int y = s.Emit(Op::GATHER, {x, indices}, shape);
  s.last().Edit<schema::GatherT>().axis = static_cast<int>(axis);
  return y;
}

void Gather(Site& s) {
  const Layout layout = s.Chosen();
  const int x = s.In(0, layout);
  const int64_t axis = Position(AxisOf(s), layout);
  const Layout plain = SourceLayout(std::ssize(s.OutShape()));
  if (!s.Data(1)) {
    const int indices = s.Read(s.node().inputs[1], SourceLayout(std::ssize(s.InShape(1))));
    return s.Out(EmitGather(s, x, indices, axis, s.OutShape()), plain);
  }

  Ints indices = s.Data(1)->ToInt64s();
  Require(!indices.empty(), "its result is empty");
  Shape shape = s.Sizes(x);
  for (int64_t& index : indices) index = FromStart(index, shape[axis]);
  shape[axis] = std::ssize(indices);
  Ints begin(shape.size());
  begin[axis] = indices[0];
  const auto jumps = [](int64_t index, int64_t next) { return next != index + 1; };
  const bool contiguous = std::ranges::adjacent_find(indices, jumps) == indices.end();
  const int y =
      contiguous ? s.Slice(x, begin, shape) : EmitGather(s, x, s.Integers(indices), axis, shape);

  if (s.Data(1)->rank() == 0) return s.Out(y, Dropping({AxisOf(s)}, layout));
  s.Out(y, s.Data(1)->rank() == 1 ? layout : plain);
}

void Pad(Site& s) {
  const Layout layout = s.Chosen();
  int x = s.In(0, layout);
  const Ints amounts = s.Fixed(1).ToInt64s();
  const Ints axes = ListedAxes(s, 3, std::ssize(s.InShape()));
  const auto mode = s.node().Get<std::string>("mode", "constant");

  // A negative amount cuts.
  Ints before(layout.size()), after(layout.size()), begin(layout.size());
  Shape kept = s.Sizes(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t at = Position(axes[i], layout);
    const int64_t trailing = amounts[axes.size() + i];
    before[at] = std::max<int64_t>(amounts[i], 0);
    after[at] = std::max<int64_t>(trailing, 0);
    begin[at] = before[at] - amounts[i];
    kept[at] -= begin[at] + after[at] - trailing;
    Require(kept[at] > 0, "it cuts a whole axis");
    Require(mode != "reflect" || std::max(before[at], after[at]) < kept[at],
            "it reflects more than once");
  }
  x = s.Slice(x, begin, kept);

  if (mode == "edge") return s.Out(s.Replicate(x, before, after), layout);
  if (mode == "reflect") return s.Out(s.Pad(Op::MIRROR_PAD, x, before, after), layout);
  Require(mode == "constant", "its mode is " + mode);
  const float value = s.Has(2) ? s.Fixed(2).floats()[0] : 0;
  if (value == 0) return s.Out(s.Pad(Op::PAD, x, before, after), layout);
  Require(std::isfinite(value), "it pads with infinity");
  const int y = s.Pad(Op::PADV2, x, before, after);
  if (y != x) s.last().inputs.push_back(s.Scalar(value));
  s.Out(y, layout);
}

}  // namespace

Rules MoveRules() {
  return {
      {"Concat", {Concat}}, {"Gather", {Gather, GatherTies}},
      {"Pad", {Pad}},       {"Slice", {Slice}},
      {"Split", {Split}},   {"Tile", {Tile}},
  };
}

}  // namespace quantplan::tflite::from_onnx
