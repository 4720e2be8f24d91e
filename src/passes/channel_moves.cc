#include "src/passes/channel_moves.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace quantplan {
namespace {

struct Move {
  const Node& node;
  const ChannelAxis& input;
  const Model& model;
  const Shape& from;
  const Shape& to;

  // The list that an input or else an attribute gives. Nothing if it is computed.
  [[nodiscard]] std::optional<Ints> List(size_t index, const std::string& attribute,
                                         const Ints& absent) const {
    if (node.Input(index).empty()) return node.Get(attribute, absent);
    const Tensor* values = model.Constant(node.inputs[index]);
    if (!values) return std::nullopt;
    return values->ToInt64s();
  }
  // The same for a list of axes, counted from 0. If it is absent, they are the first `count`.
  [[nodiscard]] std::optional<Ints> Axes(size_t index, int64_t count) const {
    Ints first(count);
    std::iota(first.begin(), first.end(), 0);
    std::optional<Ints> axes = List(index, "axes", first);
    if (!axes) return std::nullopt;
    for (int64_t& axis : *axes) axis = (axis + std::ssize(from)) % std::ssize(from);
    return axes;
  }
  // Whether an optional scalar is left out, or is a constant that no factor changes.
  [[nodiscard]] bool IsZeroOrUnbounded(size_t index) const {
    if (node.Input(index).empty()) return true;
    const Tensor* value = model.Constant(node.inputs[index]);
    if (!value || value->type() != Type::kFloat || value->size() != 1) return false;
    return value->floats()[0] == 0 || std::isinf(value->floats()[0]);
  }
};

using Moved = std::optional<ChannelAxis>;

Moved InPlaceIf(bool holds, const Move& move) { return holds ? Moved(move.input) : std::nullopt; }

Moved ThroughElementwise(const Move& move) { return InPlaceIf(move.from == move.to, move); }

Moved ThroughClip(const Move& move) {
  return InPlaceIf(move.IsZeroOrUnbounded(1) && move.IsZeroOrUnbounded(2), move);
}

Moved ThroughPool(const Move& move) { return InPlaceIf(move.input.axis == 1, move); }

Moved ThroughResize(const Move& move) {
  const int axis = move.input.axis;
  const bool crops =
      move.node.Get<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  return InPlaceIf(!crops && axis == 1 && move.from[axis] == move.to[axis], move);
}

Moved ThroughSlice(const Move& move) {
  const Tensor* starts = move.model.Constant(move.node.Input(1));
  const auto axes = move.Axes(3, starts ? starts->size() : std::ssize(move.from));
  return InPlaceIf(axes && std::ranges::count(*axes, move.input.axis) == 0, move);
}

Moved ThroughTranspose(const Move& move) {
  const Ints order = move.node.Get("perm", Ints{});
  if (order.empty()) return std::nullopt;
  const auto axis = std::ranges::find(order, move.input.axis) - order.begin();
  return ChannelAxis{static_cast<int>(axis), move.input.groups};
}

Moved ThroughReduction(const Move& move) {
  const auto axes = move.Axes(1, std::ssize(move.from));
  if (!axes || axes->empty() || std::ranges::count(*axes, move.input.axis) > 0) return std::nullopt;
  ChannelAxis output = move.input;
  if (move.to.size() < move.from.size())
    output.axis -= std::ranges::count_if(*axes, [&](int64_t a) { return a < move.input.axis; });
  return output;
}

Moved ThroughPad(const Move& move) {
  const auto pads = move.List(1, "pads", {});
  const auto axes = move.Axes(3, std::ssize(move.from));
  if (!pads || !axes || pads->size() != 2 * axes->size() || !move.IsZeroOrUnbounded(2))
    return std::nullopt;
  const size_t place = std::ranges::find(*axes, move.input.axis) - axes->begin();
  if (place == axes->size()) return move.input;
  const int64_t before = (*pads)[place];
  const int64_t after = (*pads)[place + axes->size()];
  if (before == 0 && after == 0) return move.input;
  if (before < 0 || after < 0 || move.node.Get<std::string>("mode", "constant") != "constant")
    return std::nullopt;
  ChannelAxis output = move.input;
  output.groups.insert(output.groups.begin(), before, kNone);
  output.groups.insert(output.groups.end(), after, kNone);
  return output;
}

// Whether every run has the traced shapes, apart from the size of its batch.
bool HasFixedShapes(const Model& model) {
  return std::ranges::all_of(model.inputs, [](const Port& input) {
    return input.shape && std::ranges::none_of(*input.shape | std::views::drop(1),
                                               [](int64_t size) { return size < 0; });
  });
}

// Element i is of channel (i / plane) % channels. That must follow from its index on one new axis.
// If sizes can vary, only an axis that is kept whole is trusted to.
Moved ThroughReshape(const Move& move) {
  const int64_t channels = std::ssize(move.input.groups);
  const int64_t plane = ElementCount(std::span(move.from).subspan(move.input.axis + 1));
  for (int axis = 1; axis < std::ssize(move.to); ++axis) {  // The first may be a batch.
    const int64_t size = move.to[axis];
    const int64_t stride = ElementCount(std::span(move.to).subspan(axis + 1));
    if (stride == 0 || plane == 0 || plane % stride != 0) continue;
    if (size * stride % (channels * plane) != 0) continue;
    if (size != channels && !HasFixedShapes(move.model)) continue;
    ChannelAxis output{axis};
    for (int64_t i = 0; i < size; ++i)
      output.groups.push_back(move.input.groups[i * stride / plane % channels]);
    return output;
  }
  return std::nullopt;
}

}  // namespace

std::optional<ChannelAxis> MoveChannels(const Node& node, const ChannelAxis& input,
                                        const Model& model, const Trace& trace) {
  static const std::map<std::string, Moved (*)(const Move&)> kMoves = {
      {"Abs", ThroughElementwise},
      {"AveragePool", ThroughPool},
      {"Clip", ThroughClip},
      {"Flatten", ThroughReshape},
      {"GlobalAveragePool", ThroughPool},
      {"GlobalMaxPool", ThroughPool},
      {"Identity", ThroughElementwise},
      {"LeakyRelu", ThroughElementwise},
      {"MaxPool", ThroughPool},
      {"Neg", ThroughElementwise},
      {"PRelu", ThroughElementwise},
      {"Pad", ThroughPad},
      {"ReduceMax", ThroughReduction},
      {"ReduceMean", ThroughReduction},
      {"ReduceSum", ThroughReduction},
      {"Relu", ThroughElementwise},
      {"Reshape", ThroughReshape},
      {"Resize", ThroughResize},
      {"Slice", ThroughSlice},
      {"Squeeze", ThroughReshape},
      {"Transpose", ThroughTranspose},
      {"Unsqueeze", ThroughReshape},
  };
  const auto rule = kMoves.find(node.op);
  if (rule == kMoves.end()) return std::nullopt;
  return rule->second(
      {node, input, model, trace.at(node.inputs[0]).shape, trace.at(node.outputs[0]).shape});
}

}  // namespace quantplan
