// Before:  x -> Pad(zeros) -> Conv(pads) -> y
// After:   x -> Conv(both pads) -> y
//
// A runtime does this for itself in float. Between integers the Pad would stay, and run in float.
#include <algorithm>

#include "src/passes/fold.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

// What a Pad adds before and after each axis of an image, if it adds only zeros and only there.
std::optional<Ints> SpatialPads(const Node* pad, const Model& model) {
  if (!pad || !pad->Is("Pad") || RoleOf(*pad, model) != Role::kMove) return std::nullopt;
  const Tensor* constant = model.Constant(pad->Input(1));
  if (!constant || !pad->Input(3).empty() ||
      pad->Get<std::string>("mode", "constant") != "constant")
    return std::nullopt;
  const Ints pads = constant->ToInt64s();
  if (pads.size() < 2) return std::nullopt;
  Ints spatial;
  for (size_t i = 0; i < pads.size(); ++i) {
    const bool is_spatial = i % (pads.size() / 2) >= 2;
    if (is_spatial ? pads[i] < 0 : pads[i] != 0) return std::nullopt;
    if (is_spatial) spatial.push_back(pads[i]);
  }
  return spatial;
}

}  // namespace

void FoldPadding(Model& model) {
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& conv : nodes) {
    if (!conv.Is("Conv") || conv.Get<std::string>("auto_pad", "").starts_with("SAME")) continue;
    const Node* pad = model.graph.Producer(conv.inputs[0]);
    const std::optional<Ints> added = SpatialPads(pad, model);
    if (!added) continue;
    Ints pads = conv.Get("pads", Ints(added->size()));
    if (pads.size() != added->size()) continue;
    std::ranges::transform(pads, *added, pads.begin(), std::plus{});
    conv.attributes["pads"] = pads;
    conv.attributes.erase("auto_pad");
    conv.inputs[0] = pad->inputs[0];
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
