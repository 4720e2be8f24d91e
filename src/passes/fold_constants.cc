// Before:  w -> Reshape -> v -> MatMul
// After:   v -> MatMul
#include <algorithm>

#include "src/passes/fold.h"
#include "src/runtime/session.h"

namespace quantplan {

void FoldConstants(Model& model) {
  std::set<std::string> foldable;
  for (const Node& node : model.graph.nodes()) {
    const bool random = node.op.starts_with("Random") || node.op == "Bernoulli";
    const bool constant = std::ranges::all_of(node.Reads(), [&](const std::string& tensor) {
      return model.Constant(tensor) || foldable.contains(tensor);
    });
    if (constant && !random) foldable.insert(node.outputs.begin(), node.outputs.end());
  }
  foldable.erase("");
  if (foldable.empty()) return;

  const Model part = Extract(model, {}, {foldable.begin(), foldable.end()});
  const Tensors values = Session(part, Session::Rewrites::kNone).Run({});
  std::vector<Node> nodes;
  for (const Node& node : model.graph.nodes()) {
    const bool folded = std::ranges::all_of(node.outputs, [&](const std::string& tensor) {
      return foldable.contains(tensor) && BitsOf(values.at(tensor).type()) > 0;
    });
    if (!folded) {
      nodes.push_back(node);
      continue;
    }
    for (const std::string& tensor : node.outputs)
      model.constants[tensor] = values.at(tensor).Clone();
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
