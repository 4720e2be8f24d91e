#include "src/passes/decisions.h"

#include <algorithm>
#include <ranges>

namespace quantplan {
namespace {

bool AnyIn(const Names& tensors, const std::set<std::string>& set) {
  return std::ranges::any_of(tensors, [&](const std::string& t) { return set.contains(t); });
}

bool HasType(const std::string& tensor, Type type, const Trace& trace) {
  return trace.contains(tensor) && trace.at(tensor).type == type;
}

bool HoldsIndices(const std::string& tensor, const Trace& trace) {
  return HasType(tensor, Type::kInt64, trace) || HasType(tensor, Type::kInt32, trace);
}

// The inputs whose values a node selects by. Exporters wrap suppression in an If or a Loop, which
// then gives a list of indices. A single integer is only a loop's counter.
Names Selectors(const Node& node, const Trace& trace) {
  static const std::set<std::string> kByFirstInput = {
      "ArgMax", "ArgMin", "Bernoulli", "Hardmax", "Multinomial", "NonZero", "TopK", "Unique"};
  if (kByFirstInput.contains(node.op)) return {node.Input(0)};
  if (node.Is("NonMaxSuppression")) return {node.Input(0), node.Input(1)};
  if (node.Is("Compress")) return {node.Input(1)};
  const auto holds_indices = [&](const std::string& t) {
    return HoldsIndices(t, trace) && !trace.at(t).shape.empty();
  };
  if (!node.captures.empty() && std::ranges::any_of(node.outputs, holds_indices))
    return node.Reads();
  return {};
}

bool IsThreshold(const Node& node, const Model& model, const Trace& trace) {
  const Node* before = model.graph.Producer(node.Input(0));
  const bool rounds_a_probability = node.Is("Round") && before && before->Is("Sigmoid");
  return HasType(node.outputs[0], Type::kBool, trace) || node.op == "Binarizer" ||
         node.Is("Sign") || rounds_a_probability;
}

// Whether a node's results follow from thresholds alone. It must read a learned tensor.
bool IsThresholded(const Node& node, const Model& model, const Trace& trace,
                   const Dependence& found) {
  const auto is_real = [&](const std::string& tensor) {
    return found.learned.contains(tensor) && !found.thresholded.contains(tensor);
  };
  if (AnyIn(node.outputs, found.weighted)) return false;
  return IsThreshold(node, model, trace) || std::ranges::none_of(node.Reads(), is_real);
}

// The real values that a Cast makes whole. If they were rounded on their way to it, as durations
// are before they are added up, those are the ones before the rounding.
Names Unrounded(const Node& cast, const Model& model, const Dependence& dependence) {
  Names rounded;
  for (const Node& node : model.graph.Upstream(cast.inputs, dependence.weighted)) {
    const bool rounds = node.Is("Ceil") || node.Is("Floor") || node.Is("Round");
    if (rounds && dependence.learned.contains(node.inputs[0])) rounded.push_back(node.inputs[0]);
  }
  return rounded.empty() ? cast.inputs : rounded;
}

}  // namespace

bool IsDecision(const Node& node, const Trace& trace, const Dependence& dependence) {
  return !AnyIn(node.outputs, dependence.weighted) &&
         AnyIn(Selectors(node, trace), dependence.learned);
}

Dependence FindDependence(const Model& model, const Trace& trace, const Structure& structure) {
  Dependence found;
  for (const Weight& weight : structure.weights) {
    for (const Node* reader : model.graph.Consumers(weight.name))
      found.weighted.insert(reader->outputs.begin(), reader->outputs.end());
  }
  found.weighted.erase("");
  std::set<std::string> before_weights;
  for (const Node& node : model.graph.nodes() | std::views::reverse) {
    if (!AnyIn(node.outputs, found.weighted) && !AnyIn(node.outputs, before_weights)) continue;
    for (std::string& tensor : node.Reads()) before_weights.insert(std::move(tensor));
  }
  for (const Node& node : model.graph.nodes()) {
    const Names reads = node.Reads();
    const bool is_final = IsDecision(node, trace, found) && !AnyIn(node.outputs, before_weights);
    const bool is_decided = is_final || AnyIn(reads, found.decided);
    const bool reads_values = !node.Is("Shape") && !node.Is("Size");
    if (is_decided) found.decided.insert(node.outputs.begin(), node.outputs.end());
    const bool is_learned = is_decided || AnyIn(node.outputs, found.weighted) ||
                            (reads_values && AnyIn(reads, found.learned));
    if (!is_learned) continue;
    if (!is_decided && IsThresholded(node, model, trace, found))
      found.thresholded.insert(node.outputs.begin(), node.outputs.end());
    found.learned.insert(node.outputs.begin(), node.outputs.end());
  }
  found.learned.erase("");
  found.decided.erase("");
  return found;
}

Names TensorsBefore(const Names& tensors, const Model& model, const Trace& trace,
                    const Dependence& dependence, const std::set<std::string>* among) {
  Names found;
  std::set<std::string> seen;
  Names open(tensors.rbegin(), tensors.rend());
  while (!open.empty()) {
    const std::string tensor = std::move(open.back());
    open.pop_back();
    if (!dependence.learned.contains(tensor) || !seen.insert(tensor).second) continue;
    if (HasType(tensor, Type::kFloat, trace) && dependence.IsSmooth(tensor) &&
        (!among || among->contains(tensor))) {
      found.push_back(tensor);
      continue;
    }
    const Node& node = *model.graph.Producer(tensor);
    // A classical classifier gives its label together with the scores that it took it from.
    if (node.op.ends_with("Classifier") && node.outputs.size() == 2 && tensor == node.outputs[0]) {
      open.push_back(node.outputs[1]);
      continue;
    }
    // What such a node computes inside cannot be seen from its inputs.
    if (dependence.weighted.contains(tensor)) continue;
    const Names reads = node.Reads();
    open.insert(open.end(), reads.rbegin(), reads.rend());
  }
  return found;
}

Names SteeringTensors(const Names& outputs, const Model& model, const Trace& trace,
                      const Dependence& dependence) {
  Names selectors;
  for (const Node& node : model.graph.Upstream(outputs)) {
    if (IsDecision(node, trace, dependence))
      std::ranges::copy(Selectors(node, trace), std::back_inserter(selectors));
    if (node.Is("Cast") && HoldsIndices(node.outputs[0], trace) &&
        HasType(node.inputs[0], Type::kFloat, trace) && dependence.learned.contains(node.inputs[0]))
      std::ranges::copy(Unrounded(node, model, dependence), std::back_inserter(selectors));
  }
  return TensorsBefore(selectors, model, trace, dependence);
}

}  // namespace quantplan
