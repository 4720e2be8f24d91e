#include "src/model/model.h"

#include <algorithm>
#include <utility>

namespace quantplan {
namespace {

std::set<std::string> TensorsRead(const Model& model) {
  std::set<std::string> read;
  for (const Port& output : model.outputs) read.insert(output.name);
  for (const Node& node : model.graph.nodes()) {
    for (std::string& tensor : node.Reads()) read.insert(std::move(tensor));
  }
  return read;
}

}  // namespace

const Tensor* Model::Constant(const std::string& tensor) const {
  const auto found = constants.find(tensor);
  return found == constants.end() ? nullptr : &found->second;
}

bool Model::IsOutput(const std::string& tensor) const {
  return std::ranges::count(outputs, tensor, &Port::name) > 0;
}

int64_t Model::ConstantBytes() const {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : constants) bytes += tensor.byte_size();
  return bytes;
}

const Node* Model::SoleConsumer(const std::string& tensor) const {
  const auto& consumers = graph.Consumers(tensor);
  return consumers.size() == 1 && !IsOutput(tensor) ? consumers[0] : nullptr;
}

void Model::SetNodes(std::vector<Node> nodes) {
  graph = Graph(std::move(nodes));
  std::vector<Node> needed = graph.Upstream(NamesOf(outputs));
  if (needed.size() < graph.nodes().size()) graph = Graph(std::move(needed));
  const std::set<std::string> read = TensorsRead(*this);
  std::erase_if(constants, [&](const auto& constant) { return !read.contains(constant.first); });
}

Names NamesOf(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

Model Extract(const Model& model, const std::map<std::string, Type>& given, const Names& outputs) {
  std::set<std::string> given_names;
  for (const auto& [name, type] : given) given_names.insert(name);
  std::vector<Node> nodes = model.graph.Upstream(outputs, given_names);
  // A node with several outputs may be needed for one while another is given.
  for (Node& node : nodes) {
    for (std::string& output : node.outputs) {
      if (given.contains(output)) output += "/recomputed";
    }
  }

  Model part{.graph = Graph(std::move(nodes)), .opsets = model.opsets};
  for (const std::string& name : outputs) part.outputs.push_back({name});
  std::map<std::string_view, const Port*> inputs;
  for (const Port& input : model.inputs) inputs.emplace(input.name, &input);
  for (const std::string& name : TensorsRead(part)) {
    if (given.contains(name)) {
      part.inputs.push_back({name, given.at(name)});
    } else if (const Tensor* constant = model.Constant(name)) {
      part.constants[name] = *constant;
    } else if (inputs.contains(name)) {
      part.inputs.push_back(*inputs.at(name));
    }
  }
  return part;
}

NameSource::NameSource(const Model& model) {
  const auto take = [&](const std::string& name) { taken_.try_emplace(name, 1); };
  std::ranges::for_each(model.inner_names, take);
  for (const Port& input : model.inputs) take(input.name);
  for (const auto& [name, tensor] : model.constants) take(name);
  for (const Node& node : model.graph.nodes()) {
    take(node.name);
    std::ranges::for_each(node.outputs, take);
  }
}

std::string NameSource::operator()(const std::string& wanted) {
  const auto [stem, is_free] = taken_.try_emplace(wanted, 1);
  if (is_free) return wanted;
  while (true) {
    std::string name = wanted + "_" + std::to_string(++stem->second);
    if (taken_.try_emplace(name, 1).second) return name;
  }
}

}  // namespace quantplan
