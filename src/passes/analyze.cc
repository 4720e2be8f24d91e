#include "src/passes/analyze.h"

#include <algorithm>

namespace quantplan {

std::map<std::string, int> IndexActivations(const Structure& structure) {
  std::map<std::string, int> index;
  for (int i = 0; const Activation& activation : structure.activations)
    index[activation.name] = i++;
  return index;
}

bool IsLeftEmpty(const std::string& tensor, const Model& model, const Trace& trace) {
  const auto is_empty = [&](const std::string& name) {
    return ElementCount(trace.at(name).shape) == 0;
  };
  return is_empty(tensor) && std::ranges::any_of(model.inputs, is_empty, &Port::name);
}

void OrderNodes(const Structure& structure, Model& model) {
  std::map<std::string, const Node*> by_name;
  for (const Node& node : model.graph.nodes()) by_name[node.name] = &node;
  std::vector<Node> nodes;
  for (const Step& step : structure.steps) {
    for (const std::string& name : step.nodes) nodes.push_back(*by_name.at(name));
  }
  model.graph = Graph(std::move(nodes));
}

Structure Analyze(Model& model, const Trace& trace, int batch, const std::vector<Pin>& pins,
                  const GridPolicy& policy) {
  Structure structure;
  JoinSteps(model, trace, structure, policy);
  AssignGrids(model, trace, structure, policy);
  PropagateSigns(model, pins, structure);
  for (Activation& activation : structure.activations) {
    activation.elements = (activation.elements + batch - 1) / batch;
  }
  for (Layer& layer : structure.layers) layer.macs /= batch;
  Schedule(model, structure);
  ComputeLiveness(model, structure);
  OrderNodes(structure, model);

  Tensors others = model.constants;
  for (const Weight& weight : structure.weights) others.erase(weight.name);
  for (const Layer& layer : structure.layers) others.erase(layer.bias);
  for (const auto& [name, tensor] : others) structure.other_constant_bytes += tensor.byte_size();
  return structure;
}

}  // namespace quantplan
