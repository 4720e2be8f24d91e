// Before:  Relu -> a -> MaxPool -> b,  Add(a, b) -> c
// After:   a, b and c are unsigned, so their grids start at zero.
#include <algorithm>
#include <format>

#include "src/passes/analyze.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

struct Sign {
  bool never_negative = false;
  std::string why;
};

Sign ByRule(const Node& node, const Model& model, const std::map<std::string, Sign>& signs) {
  const auto never_negative = [&](const std::string& tensor) {
    if (const Tensor* constant = model.Constant(tensor)) {
      return constant->type() == Type::kFloat &&
             std::ranges::all_of(constant->floats(), [](float value) { return value >= 0; });
    }
    return signs.contains(tensor) && signs.at(tensor).never_negative;
  };
  switch (SignRuleOf(node, model)) {
    case SignRule::kUnsigned:
      return {true, std::format("{} is never negative", node.op)};
    case SignRule::kFirstParent:
      return {never_negative(node.Input(0)), "as its input"};
    case SignRule::kAllParents:
      if (std::ranges::all_of(node.inputs, never_negative)) return {true, "as all its inputs"};
      return {false, "an input is signed"};
    case SignRule::kSigned:
      break;
  }
  return {false, std::format("{} can be negative", node.op)};
}

}  // namespace

void PropagateSigns(const Model& model, const std::vector<Pin>& pins, Structure& structure) {
  const Pinned pinned = PropagatePins(structure, pins);
  std::map<std::string, Sign> signs;
  for (size_t g = 0; g < structure.grids.size(); ++g) {
    const std::optional<Pin>& pin = pinned.grids[g];
    if (!pin || pin->sign == Pin::Sign::kByRule) continue;
    structure.grids[g].signed_storage = pin->sign == Pin::Sign::kSigned;
    for (const std::string& tensor : structure.grids[g].tensors) {
      signs[tensor] = {pin->sign == Pin::Sign::kUnsigned, "pinned by " + pin->text};
    }
  }
  // emplace keeps what is there, so an explicit sign wins.
  for (const Port& input : model.inputs) {
    const std::string type = NameOf(input.type);
    signs.emplace(input.name, Sign{type.starts_with('u'), "declared " + type});
  }
  for (const Node& node : model.graph.nodes()) {
    for (const std::string& output : node.outputs)
      signs.emplace(output, ByRule(node, model, signs));
  }
  for (Activation& activation : structure.activations) {
    activation.never_negative = signs.at(activation.name).never_negative;
    activation.why_sign = signs.at(activation.name).why;
  }
  for (Grid& grid : structure.grids) {
    grid.never_negative = std::ranges::all_of(
        grid.tensors, [&](const auto& t) { return signs.at(t).never_negative; });
  }
}

}  // namespace quantplan
