#include "src/model/stack_constants.h"

#include <algorithm>

namespace quantplan {
namespace {

constexpr size_t kLeastConstantsToStack = 2048;  // With fewer, the square is a few milliseconds.
constexpr int64_t kMostStackedElements = 4096;   // Of one constant. Stacking copies it.
constexpr size_t kConstantsInStack = 64;

// Moves constants of one shape into a stack, and returns the node that gives them back.
Node StackAlike(const Names& names, NameSource& fresh, Tensors& constants) {
  Shape shape = constants.at(names[0]).shape();
  shape[0] *= std::ssize(names);
  const Tensor stack(Type::kFloat, shape);
  auto end = stack.floats().begin();
  for (const std::string& name : names) {
    end = std::ranges::copy(constants.at(name).floats(), end).out;
    constants.erase(name);
  }
  const std::string stack_name = fresh("stack");
  constants[stack_name] = stack;
  const int64_t count = std::ssize(names);
  return {"Split", {stack_name}, names, {{"num_outputs", count}}, fresh("unstack")};
}

}  // namespace

Model WithStackedConstants(Model model) {
  if (model.constants.size() < kLeastConstantsToStack) return model;
  NameSource fresh(model);
  std::vector<Node> nodes;
  std::map<Shape, Names> waiting;
  for (const auto& [name, values] : Tensors(model.constants)) {
    const bool is_small = values.size() > 0 && values.size() <= kMostStackedElements;
    if (values.type() != Type::kFloat || values.rank() == 0 || !is_small) continue;
    Names& alike = waiting[values.shape()];
    alike.push_back(name);
    if (alike.size() < kConstantsInStack) continue;
    nodes.push_back(StackAlike(alike, fresh, model.constants));
    alike.clear();
  }
  std::ranges::copy(model.graph.nodes(), std::back_inserter(nodes));
  model.graph = Graph(std::move(nodes));
  return model;
}

}  // namespace quantplan
