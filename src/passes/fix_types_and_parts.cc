// Before:  0 -> CastLike(x) -> Expand -> bias        x -> SplitToSequence -> SequenceAt(1) -> y
// After:   bias                                      x -> Slice -> y
//
// PyTorch's dynamo exporter, unless it optimizes, leaves types and the parts of a split to be found
// at run time. They are the same in every run, and a converter needs to know them.
#include <algorithm>
#include <numeric>
#include <optional>

#include "src/passes/fold.h"
#include "src/runtime/session.h"

namespace quantplan {
namespace {

bool HasNode(const Model& model, std::string_view op) {
  return std::ranges::any_of(model.graph.nodes(), [&](const Node& node) { return node.Is(op); });
}

void FixTypes(Model& model, const Trace& trace) {
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    if (!node.Is("CastLike")) continue;
    node.op = "Cast";
    node.attributes["to"] = static_cast<int64_t>(trace.at(node.inputs[1]).type);
    node.inputs.pop_back();
  }
  model.SetNodes(std::move(nodes));
  FoldConstants(model);
}

// The length of each part of an axis of `length`. Nothing if it is not a constant.
std::optional<Ints> PartLengths(const Node& split, int64_t length, const Model& model) {
  if (split.Input(1).empty()) return Ints(length, 1);
  const Tensor* given = model.Constant(split.Input(1));
  if (!given) return std::nullopt;
  if (given->rank() == 1) return given->ToInt64s();
  const int64_t chunk = std::max<int64_t>(given->ToInt64s().at(0), 1);
  Ints lengths;
  for (int64_t left = length; left > 0; left -= chunk) lengths.push_back(std::min(chunk, left));
  return lengths;
}

void FixParts(Model& model, const Trace& trace) {
  NameSource names(model);
  const auto constant = [&](const Node& reader, const Tensor& value) {
    std::string name = names(reader.name + "/place");
    model.constants[name] = value;
    return name;
  };
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    if (!node.Is("SequenceAt") || !model.Constant(node.inputs[1])) continue;
    const Node* split = model.graph.Producer(node.inputs[0]);
    if (!split || !split->Is("SplitToSequence")) continue;
    const std::string& whole = split->inputs[0];
    const Shape& shape = trace.at(whole).shape;
    int64_t axis = split->Int("axis", 0);
    if (axis < 0) axis += std::ssize(shape);
    const std::optional<Ints> lengths = PartLengths(*split, shape.at(axis), model);
    if (!lengths) continue;
    int64_t part = model.Constant(node.inputs[1])->ToInt64s().at(0);
    if (part < 0) part += std::ssize(*lengths);
    const int64_t length = lengths->at(part);
    const int64_t start = std::reduce(lengths->begin(), lengths->begin() + part);

    const bool drops_axis = split->Input(1).empty() && split->Int("keepdims", 1) == 0;
    if (drops_axis) {
      node.op = "Gather";
      node.attributes["axis"] = axis;
      node.inputs = {whole, constant(node, Tensor::Int64s({start}).Reshaped({}))};
    } else {
      node.op = "Slice";
      node.inputs = {whole, constant(node, Tensor::Int64s({start})),
                     constant(node, Tensor::Int64s({start + length})),
                     constant(node, Tensor::Int64s({axis}))};
    }
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace

void FixTypesAndParts(Model& model, const Tensors& sample) {
  if (!HasNode(model, "CastLike") && !HasNode(model, "SequenceAt")) return;
  const Trace trace = TraceShapes(model, sample);
  FixTypes(model, trace);
  FixParts(model, trace);
}

}  // namespace quantplan
