#include "src/passes/detach_readers.h"

#include <algorithm>

namespace quantplan {

namespace {

constexpr const char* kRoundedSuffix = "/rounded";

// Renames one side's uses in `nodes`, and returns the node that joins the two names.
Node Detach(const FloatSource& source, const Model& model, NameSource& fresh,
            std::vector<Node>& nodes, Trace& trace) {
  const Graph& graph = model.graph;
  // Users pin the rounded tensor, so it keeps the name unless something else depends on that.
  const Node* producer = graph.Producer(source.tensor);
  const bool keeps_name =
      producer && !model.IsOutput(source.tensor) &&
      std::ranges::all_of(graph.Consumers(source.tensor),
                          [](const Node* reader) { return reader->captures.empty(); });
  const std::string other = fresh(source.tensor + (keeps_name ? "/float" : kRoundedSuffix));
  trace[other] = trace.at(source.tensor);
  if (keeps_name)
    std::ranges::replace(nodes[graph.IndexOf(*producer)].outputs, source.tensor, other);
  for (const Node* reader : graph.Consumers(source.tensor)) {
    if ((std::ranges::count(source.integer_readers, reader->name) == 0) == keeps_name) {
      std::ranges::replace(nodes[graph.IndexOf(*reader)].inputs, source.tensor, other);
    }
  }
  // Unlike Identity, a sum of one term does not share its input's grid.
  Node copy{"Sum", {other}, {source.tensor}, {}, fresh(source.tensor + "/for_layers")};
  if (!keeps_name) std::swap(copy.inputs, copy.outputs);
  return copy;
}

}  // namespace

std::vector<FloatSource> FindFloatSources(const Model& model, const Structure& structure) {
  std::map<std::string, const Step*> step_of;
  for (const Step& step : structure.steps) {
    for (const std::string& node : step.nodes) step_of[node] = &step;
  }
  std::vector<FloatSource> sources;
  for (const Grid& grid : structure.grids) {
    FloatSource source{grid.tensors[0]};
    const Node* producer = model.graph.Producer(source.tensor);
    if (!grid.also_rounded.empty() || (producer && step_of.at(producer->name)->why_float.empty()))
      continue;
    source.has_float_readers = model.IsOutput(source.tensor);
    for (const Node* reader : model.graph.Consumers(source.tensor)) {
      const Step& step = *step_of.at(reader->name);
      if (reader->Is("Shape")) continue;
      if (!step.why_float.empty()) {
        source.has_float_readers = true;
        continue;
      }
      source.integer_readers.push_back(reader->name);
      if (step.layer == kNone || reader->Int("transA", 0) != 0) continue;
      const Weight& weight = structure.weights[structure.layers[step.layer].weight];
      if (weight.kind == "dense" && weight.layers.size() == 1)
        source.dense_layers.push_back(step.layer);
    }
    if (source.dense_layers.size() < source.integer_readers.size()) source.dense_layers.clear();
    if (!source.integer_readers.empty()) sources.push_back(std::move(source));
  }
  return sources;
}

std::string NameBeforeMul(const Structure& structure, const std::string& tensor) {
  if (!tensor.ends_with(kRoundedSuffix)) return tensor;
  std::string input = tensor.substr(0, tensor.rfind(kRoundedSuffix));
  bool has_mul = false;
  for (const Step& step : structure.steps) {
    if (std::ranges::count(step.inputs, input) == 0 || step.ops[0] == "Shape") continue;
    if (step.ops[0] != "Mul" || step.outputs[0] != tensor) return tensor;
    has_mul = true;
  }
  return has_mul ? input : tensor;
}

void DetachReaders(const std::vector<FloatSource>& sources,
                   const std::vector<std::vector<float>>& factors, Model& model, Trace& trace) {
  NameSource fresh(model);
  std::vector<Node> nodes = model.graph.nodes();
  const Graph& graph = model.graph;
  for (size_t i = 0; i < sources.size(); ++i) {
    const FloatSource& source = sources[i];
    if (!source.has_float_readers && factors[i].empty()) continue;
    const Node* producer = graph.Producer(source.tensor);
    const bool detached = producer && producer->Is("Sum") && producer->inputs.size() == 1 &&
                          !source.has_float_readers;
    if (!detached) nodes.push_back(Detach(source, model, fresh, nodes, trace));
    Node& copy = detached ? nodes[graph.IndexOf(*producer)] : nodes.back();
    if (!factors[i].empty()) {
      Tensor inverse = Tensor::Floats({std::ssize(factors[i])}, factors[i]);
      for (float& value : inverse.floats()) value = 1 / value;
      copy.op = "Mul";
      copy.inputs.push_back(fresh(source.tensor + kSmoothingSuffix));
      model.constants[copy.inputs[1]] = inverse;
      trace[copy.inputs[1]] = {Type::kFloat, inverse.shape()};
    }
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
