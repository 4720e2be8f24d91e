// Before:  w -> Reshape -> v -> MatMul
// After:   v -> MatMul
#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/passes/fold.h"
#include "src/runtime/session.h"

namespace quantplan {

namespace {

// Folding these would store what the file only describes.
constexpr int64_t kMostElementsMade = 4096;

// A bound on the elements of an operator that makes many from few; 0 for any other, and infinite
// while its inputs are not yet known.
double ElementsMade(const Node& node, const Model& model) {
  const bool sized = node.Is("ConstantOfShape") || node.Is("Expand") || node.Is("Tile");
  if (!sized && !node.Is("Range")) return 0;
  if (!std::ranges::all_of(node.inputs, [&](const auto& t) { return model.Constant(t); }))
    return INFINITY;
  const auto numbers = [&](size_t i) {
    return model.Constant(node.inputs[i])->Cast(Type::kDouble);
  };
  if (!sized) {
    if (node.inputs.size() != 3 || numbers(0).size() * numbers(1).size() * numbers(2).size() != 1)
      return 0;
    return (numbers(1).As<double>()[0] - numbers(0).As<double>()[0]) / numbers(2).As<double>()[0];
  }
  if (node.inputs.empty()) return 0;
  double elements = node.Is("Tile") ? static_cast<double>(numbers(0).size()) : 1;
  const Tensor sizes = numbers(node.inputs.size() - 1);
  for (const double size : sizes.As<double>()) elements *= size;
  if (elements > kMostTensorElements) {
    throw InputError("the node {} makes a tensor of {:.3g} elements, and the limit is {}",
                     node.name, elements, kMostTensorElements);
  }
  return elements;
}

// Whether it folded anything.
bool FoldOnce(Model& model) {
  std::set<std::string> foldable;
  for (const Node& node : model.graph.nodes()) {
    const bool constant = std::ranges::all_of(node.Reads(), [&](const std::string& tensor) {
      return model.Constant(tensor) || foldable.contains(tensor);
    });
    if (constant && !node.IsRandom() && ElementsMade(node, model) <= kMostElementsMade) {
      foldable.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  foldable.erase("");
  if (foldable.empty()) return false;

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
  const size_t before = model.graph.nodes().size();
  model.SetNodes(std::move(nodes));
  return model.graph.nodes().size() < before;
}

}  // namespace

void FoldConstants(Model& model) {
  while (FoldOnce(model)) {
  }
}

}  // namespace quantplan
