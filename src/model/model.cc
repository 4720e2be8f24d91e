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
  graph = Graph(Graph(std::move(nodes)).Upstream(NamesOf(outputs)));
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
  for (const std::string& name : TensorsRead(part)) {
    if (given.contains(name)) {
      part.inputs.push_back({name, given.at(name)});
    } else if (const Tensor* constant = model.Constant(name)) {
      part.constants[name] = *constant;
    } else if (const auto input = std::ranges::find(model.inputs, name, &Port::name);
               input != model.inputs.end()) {
      part.inputs.push_back(*input);
    }
  }
  return part;
}

NameSource::NameSource(const Model& model) : taken_(model.inner_names) {
  for (const Port& input : model.inputs) taken_.insert(input.name);
  for (const auto& [name, tensor] : model.constants) taken_.insert(name);
  for (const Node& node : model.graph.nodes()) {
    taken_.insert(node.name);
    taken_.insert(node.outputs.begin(), node.outputs.end());
  }
}

std::string NameSource::operator()(const std::string& wanted) {
  std::string name = wanted;
  for (int suffix = 2; !taken_.insert(name).second; ++suffix) {
    name = wanted + "_" + std::to_string(suffix);
  }
  return name;
}

}  // namespace quantplan
