// Operators that keep every element. Most add nothing to the graph, and change only how their
// input is seen.
#include <algorithm>
#include <span>

#include "src/formats/tflite/from_onnx/site.h"

namespace quantplan::tflite::from_onnx {
namespace {

// Whether an image's channels become two axes, as a detector's anchors and their predictions do.
bool SplitsChannels(const Shape& from, const Shape& to) {
  return from.size() == 4 && to.size() == 5 && to == Shape{from[0], to[1], to[2], from[2], from[3]};
}

// A reshape of the spatial axes alone is the same reshape with the channels last.
Ties ReshapeTies(const Node& node, const Source& source) {
  if (FlattensForDense(node, source)) return {Tie::kAny, Tie::kSource};
  const Shape& from = source.ShapeOf(node.inputs[0]);
  const Shape& to = source.ShapeOf(node.outputs[0]);
  if (SplitsChannels(from, to)) return {Tie::kAny, Tie::kSource};
  const auto is_image = [](const Shape& shape) { return shape.size() == 3 || shape.size() == 4; };
  if (is_image(from) && is_image(to) && from[0] == to[0] && from[1] == to[1]) return {};
  return {Tie::kSource, Tie::kSource};
}

void Reshape(Site& s) {
  const Node& node = s.node();
  if (s.Has(1)) std::ignore = s.Fixed(1);
  if (FlattensForDense(node, s.source()))
    return s.Out(s.Memory(node.inputs[0], FlattenedOrder(node, s)), SourceLayout(2));
  if (SplitsChannels(s.InShape(), s.OutShape())) {
    const Layout held = s.Held(node.inputs[0]);
    Layout layout = ShapeIn(held, {0, 1, 3, 4});
    layout.insert(layout.begin() + Position(1, layout) + 1, 2);
    return s.Out(s.Memory(node.inputs[0], held), layout);
  }
  s.Out(s.Memory(node.inputs[0], s.Chosen()), s.Chosen(std::ssize(s.OutShape())));
}

void Transpose(Site& s) {
  const std::string& input = s.node().inputs[0];
  Ints reversed = SourceLayout(std::ssize(s.InShape()));
  std::ranges::reverse(reversed);
  const Ints new_places = Inverse(s.node().Get("perm", reversed));
  s.Out(s.Memory(input, s.Held(input)), ShapeIn(s.Held(input), new_places));
}

void PassOn(Site& s) { s.Out(s.Memory(s.node().inputs[0], s.Chosen()), s.Chosen()); }

void Dropout(Site& s) {
  Require(!s.Has(2) || !s.Fixed(2).As<bool>()[0], "it is in training mode");
  PassOn(s);
}

// Transposes the channels of x, which are at `axis`, as a matrix with that many rows.
int ShuffleChannels(Site& s, int x, int64_t axis, int64_t rows) {
  const Shape shape = s.Sizes(x);
  const int64_t outer = ElementCount(std::span(shape).first(axis));
  const int64_t inner = ElementCount(std::span(shape).subspan(axis + 1));
  return s.Transpose(x, {outer, rows, shape[axis] / rows, inner}, {0, 2, 1, 3});
}

void Shuffle(Site& s) {
  const Layout layout = s.Chosen();
  s.Out(ShuffleChannels(s, s.In(0, layout), Position(1, layout), s.node().Int("group", 1)), layout);
}

template <typename Options>
void MoveBlocks(Site& s, Op code) {
  const Layout layout = ChannelsLast(4);
  int x = s.In(0, layout);
  if (s.node().Get<std::string>("mode", "DCR") == "CRD")
    x = s.Reshape(ShuffleChannels(s, x, 3, s.OutShape()[1]), s.Sizes(x));
  s.Out(s.Emit(code, {x}, ShapeIn(layout, s.OutShape())), layout);
  s.last().Edit<Options>().block = static_cast<int>(s.node().Int("blocksize", 1));
}

}  // namespace

Rules ReshapeRules() {
  const auto last = Rule::Tied(Tie::kChannelsLast);
  const Rule reshape = {Reshape, ReshapeTies};
  return {
      {"DepthToSpace",
       {[](Site& s) { MoveBlocks<schema::DepthToSpaceT>(s, Op::DEPTH_TO_SPACE); }, last}},
      {"Dropout", {Dropout}},
      {"Flatten", reshape},
      {"Identity", {PassOn}},
      {"Reshape", reshape},
      {kShuffleChannels, {Shuffle}},
      {"SpaceToDepth",
       {[](Site& s) { MoveBlocks<schema::SpaceToDepthT>(s, Op::SPACE_TO_DEPTH); }, last}},
      {"Squeeze", reshape},
      {"Transpose", {Transpose, [](const Node&, const Source&) { return Ties{Tie::kAny}; }}},
      {"Unsqueeze", reshape},
  };
}

}  // namespace quantplan::tflite::from_onnx
