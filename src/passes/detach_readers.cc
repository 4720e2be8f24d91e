#include "src/passes/detach_readers.h"

#include <algorithm>
#include <cmath>

#include "src/passes/weight_layout.h"

namespace quantplan {

namespace {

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
  const std::string other = fresh(source.tensor + (keeps_name ? "/float" : "/rounded"));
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

// s = sqrt(|x_c| / |W_c|) leaves both sides the same ranges. It is relative to the typical channel,
// and never below that: a channel that the samples barely excite is not trusted to stay small.
std::vector<float> SmoothingFactors(const FloatSource& source, const std::vector<float>& largest,
                                    const Model& model, const Structure& structure) {
  std::vector<float> weights(largest.size());
  for (const int l : source.dense_layers) {
    const Weight& weight = structure.weights[structure.layers[l].weight];
    const Matrix by_input = ChannelRows(model.constants.at(weight.name), weight.block_axis());
    for (size_t c = 0; c < weights.size(); ++c) {
      weights[c] = std::max(weights[c], LargestMagnitude(by_input.Row(c)));
    }
  }
  const float least_weight = std::ranges::max(weights) / 256 + 1e-30F;
  std::vector<float> factors;
  factors.reserve(weights.size());
  for (size_t c = 0; c < weights.size(); ++c) {
    factors.push_back(std::sqrt(largest[c] / std::max(weights[c], least_weight)));
  }
  std::vector<float> sorted = factors;
  std::ranges::sort(sorted);
  const float typical = std::max(sorted[sorted.size() / 2], sorted.back() / 256) + 1e-30F;
  for (float& factor : factors) factor = std::max(factor / typical, 1.0F);
  return factors;
}

void DetachReaders(const std::vector<FloatSource>& sources,
                   const std::vector<std::vector<float>>& factors, const Structure& structure,
                   Model& model, Trace& trace) {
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
      copy.inputs.push_back(fresh(source.tensor + "/smoothing"));
      model.constants[copy.inputs[1]] = inverse;
      trace[copy.inputs[1]] = {Type::kFloat, inverse.shape()};
      for (const int l : source.dense_layers) {
        const Weight& weight = structure.weights[structure.layers[l].weight];
        Tensor& values = model.constants.at(weight.name);
        values = ScaleChannels(values, weight.block_axis(), factors[i]);
      }
    }
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
