#include "src/model/past_inputs.h"

#include <algorithm>

namespace quantplan {
namespace {

// The axis along which a node appends to an input, if it does.
std::optional<int64_t> AppendedAxis(const Model& model, const Node& node, const Port& input) {
  const int64_t rank = std::ssize(*input.shape);
  const auto is_past = [&](const std::string& tensor) {
    return BeforeCasts(model, tensor) == input.name;
  };
  // The fused operators all end their caches in [heads, length, size of a head].
  if (node.op.ends_with("Attention") && rank >= 4 && std::ranges::any_of(node.inputs, is_past))
    return rank - 2;
  if (!node.Is("Concat") || node.inputs.size() != 2 || !is_past(node.inputs[0]))
    return std::nullopt;
  const int64_t axis = node.Int("axis", 0);
  if (axis < -rank || axis >= rank) return std::nullopt;
  return (axis + rank) % rank;
}

// The axis along which an output continues an input, if one does.
std::optional<int64_t> LengthAxis(const Model& model, const Port& input) {
  for (const Port& output : model.outputs) {
    const Node* node = model.graph.Producer(BeforeCasts(model, output.name));
    if (!node) continue;
    if (const auto axis = AppendedAxis(model, *node, input)) return axis;
    // A merged export has the first step and the later ones as the branches of an If.
    for (const Node& inner : node->inner) {
      if (const auto axis = AppendedAxis(model, inner, input)) return axis;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string BeforeCasts(const Model& model, const std::string& tensor) {
  std::string source = tensor;
  while (const Node* node = model.graph.Producer(source)) {
    if (!node->Is("Cast") && !node->Is("Identity")) break;
    source = node->Input(0);
    if (source.empty()) break;
  }
  return source;
}

void MarkPastInputs(Model& model) {
  for (Port& input : model.inputs) {
    if (!input.shape) continue;
    Shape shape = *input.shape;
    const std::optional<int64_t> axis = LengthAxis(model, input);
    if (!axis || shape[*axis] >= 0) continue;
    shape[*axis] = 0;
    if (std::ranges::count(shape, -1) <= 1) input.empty_shape = shape;
  }
}

}  // namespace quantplan
