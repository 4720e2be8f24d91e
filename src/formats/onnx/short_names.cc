#include "src/formats/onnx/short_names.h"

#include <format>
#include <utility>

namespace quantplan {

void ShortenNewNames(const Model& source, Model& model) {
  std::map<std::string, std::string> names = {{"", ""}};
  std::set<std::string> source_nodes;
  for (const Port& input : source.inputs) names[input.name] = input.name;
  for (const Tensors* constants : {&source.constants, &std::as_const(model).constants}) {
    for (const auto& [name, tensor] : *constants) names[name] = name;
  }
  for (const Node& node : source.graph.nodes()) {
    source_nodes.insert(node.name);
    for (const std::string& output : node.outputs) names[output] = output;
  }
  NameSource fresh(model);
  int count = 0;
  const auto shortened = [&](const std::string& name) {
    const auto [entry, is_new] = names.try_emplace(name);
    if (is_new) entry->second = fresh(std::format("q{:x}", count++));
    return entry->second;
  };

  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    if (!source_nodes.contains(node.name)) node.name.clear();
    for (std::string& input : node.inputs) input = shortened(input);
    for (std::string& output : node.outputs) output = shortened(output);
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
