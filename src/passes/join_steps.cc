// Before:  x -> MatMul -> p -> Add(bias) -> s -> Relu -> y
// After:   x -> [MatMul, Add, Relu] -> y
//
// A kernel applies the bias and the clamp to its accumulator, so p and s are never rounded or
// stored.
#include <algorithm>
#include <cmath>

#include "src/passes/analyze.h"
#include "src/passes/op_rules.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

bool IsOwnBias(const std::string& name, int64_t channels, const Model& model) {
  const Tensor* bias = model.Constant(name);
  return bias && bias->shape() == Shape{channels} && model.SoleConsumer(name);
}

// Whether every reader of a node's weights is a layer that lays them out in the same way, or, if
// tables may be tied, looks up the channels of a dense one.
bool OnlyLayersRead(const Node& node, const Model& model, const GridPolicy& policy) {
  const std::string& weights = node.inputs[1];
  const std::optional<int> axis = WeightAxis(node, model);
  const bool may_be_table = policy.ties_tables && model.constants.at(weights).rank() == 2;
  return !model.IsOutput(weights) &&
         std::ranges::all_of(model.graph.Consumers(weights), [&](const Node* reader) {
           if (reader->Is("Gather")) return may_be_table && AxisAsInput(*reader, 0, 2) == axis;
           return reader->Input(1) == weights && WeightAxis(*reader, model) == axis;
         });
}

class StepJoiner {
 public:
  StepJoiner(const Model& model, const Trace& trace, Structure& structure, const GridPolicy& policy)
      : model_(model), trace_(trace), structure_(structure), policy_(policy) {}

  void Visit(const Node& node) {
    if (joined_.contains(&node)) return;
    Step& step = structure_.steps.emplace_back();
    for (const std::string& input : node.Reads()) {
      if (!model_.Constant(input)) step.inputs.push_back(input);
    }
    Append(node, step);
    const std::optional<int> axis = WeightAxis(node, model_);
    if (axis && OnlyLayersRead(node, model_, policy_) &&
        !IsLeftEmpty(node.inputs[0], model_, trace_))
      AddLayer(node, *axis, step);

    if (step.layer == kNone && RoleOf(node, model_) != Role::kInteger) return;
    const Node* next = model_.SoleConsumer(step.outputs[0]);
    if (next && RoleOf(*next, model_) == Role::kClamp) Append(*next, step);
    if (step.layer != kNone) structure_.layers[step.layer].output = step.outputs[0];
  }

 private:
  void Append(const Node& node, Step& step) {
    joined_.insert(&node);
    step.nodes.push_back(node.name);
    step.ops.push_back(node.op);
    step.outputs = node.outputs;
    std::erase(step.outputs, "");
  }

  void AddLayer(const Node& node, int axis, Step& step) {
    const auto [entry, is_new] = weight_index_.emplace(node.inputs[1], structure_.weights.size());
    if (is_new) structure_.weights.push_back({entry->first, trace_.at(entry->first).shape, axis});
    Weight& weight = structure_.weights[entry->second];
    for (const Node* reader : model_.graph.Consumers(weight.name)) {
      if (is_new && reader->Is("Gather")) weight.readers.push_back(reader->name);
    }
    step.layer = static_cast<int>(structure_.layers.size());
    weight.layers.push_back(step.layer);

    Layer& layer = structure_.layers.emplace_back(
        Layer{.name = node.name, .op = node.op, .weight = entry->second, .input = node.inputs[0]});
    layer.product = node.outputs[0];
    // Each element of the smaller side of a convolution meets one slice of the first axis.
    layer.macs = node.Is("ConvTranspose") ? ElementCount(trace_.at(layer.input).shape) *
                                                (weight.elements() / weight.shape[0])
                                          : ElementCount(trace_.at(layer.product).shape) *
                                                (weight.elements() / weight.channels());
    const Node* next = model_.SoleConsumer(layer.product);
    if (IsOwnBias(node.Input(2), weight.channels(), model_)) {
      layer.bias = node.inputs[2];
      layer.bias_in_accumulator = true;
    } else if (node.Is("MatMul") && next && next->Is("Add")) {
      const std::string& other = next->inputs[next->inputs[0] == layer.product ? 1 : 0];
      if (IsOwnBias(other, weight.channels(), model_)) {
        layer.bias = other;
        Append(*next, step);
      }
    }
    layer.sum = step.outputs[0];
  }

  const Model& model_;
  const Trace& trace_;
  Structure& structure_;
  const GridPolicy& policy_;
  std::set<const Node*> joined_;
  std::map<std::string, int> weight_index_;
};

// Whether a tensor becomes a layer's weights by elementwise arithmetic and changes of layout.
bool BecomesWeights(const std::string& tensor, const Model& model) {
  constexpr size_t kMostVisited = 32;  // Weights are a few operators away, if they are anywhere.
  static const std::set<std::string> kArithmetic = {"Add", "Div",       "Expand", "Mul",
                                                    "Sub", "ReduceSum", "Tile"};
  Names reached = {tensor};
  for (size_t i = 0; i < std::min(reached.size(), kMostVisited); ++i) {
    for (const Node* reader : model.graph.Consumers(reached[i])) {
      const bool is_product =
          reader->op.starts_with("Conv") || reader->Is("Gemm") || reader->Is("MatMul");
      if (is_product && reader->Input(1) == reached[i]) return true;
      const Role role = RoleOf(*reader, model);
      if (kArithmetic.contains(reader->op) || role == Role::kView || role == Role::kMove)
        reached.push_back(reader->outputs[0]);
    }
  }
  return false;
}

// The axis of channels, if a node scales or shifts a constant into weights at run time, as
// StyleGAN's modulation and an adapter of variable strength do. Any large constant that a smaller
// tensor scales counts too.
std::optional<int> AxisIfScaled(const Node& node, size_t index, const Model& model,
                                const Trace& trace) {
  constexpr int64_t kLeastElements = 4096;  // Below this, it may be a detector's anchors.
  const bool is_arithmetic = node.Is("Mul") || node.Is("Add") || (node.Is("Div") && index == 0);
  if (!is_arithmetic || node.outputs.empty()) return std::nullopt;  // Those of subgraphs have none.
  const Shape& shape = trace.at(node.inputs[index]).shape;
  const int64_t elements = ElementCount(shape);
  const bool is_scaled = !node.Is("Add") && elements >= kLeastElements &&
                         ElementCount(trace.at(node.inputs[1 - index]).shape) * 8 <= elements;
  if (!is_scaled && !BecomesWeights(node.outputs[0], model)) return std::nullopt;
  return std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
}

// Constants that are weights, but not of a layer. Only their storage can be quantized.
void AddOtherWeights(const Model& model, const Trace& trace, const GridPolicy& policy,
                     Structure& structure) {
  // A smaller constant would save less than its new nodes take in the file.
  constexpr int64_t kLeastElements = 256;
  constexpr int64_t kLeastPerChannel = 8;  // With fewer, the scales would undo the saving.
  std::set<std::string> taken;
  for (const Weight& weight : structure.weights) taken.insert(weight.name);
  const auto visit = [&](const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& name = node.inputs[i];
      const Tensor* values = model.Constant(name);
      if (!values || values->type() != Type::kFloat || values->rank() < 2 ||
          values->size() < kLeastElements || model.IsOutput(name)) {
        continue;
      }
      std::optional<int> axis = AxisAsInput(node, i, values->rank());
      if (!axis && policy.stores_scaled_constants) axis = AxisIfScaled(node, i, model, trace);
      if (!axis || values->size() / values->shape()[*axis] < kLeastPerChannel ||
          !std::isfinite(SumOfMagnitudes(values->floats())) || !taken.insert(name).second) {
        continue;
      }
      Weight& weight = structure.weights.emplace_back(name, values->shape(), *axis);
      for (const Node* reader : model.graph.Consumers(name)) weight.readers.push_back(reader->name);
      if (node.Is("Gather")) weight.kind = "table";
    }
  };
  for (const Node& node : model.graph.nodes()) {
    visit(node);
    std::ranges::for_each(node.inner, visit);
  }
}

}  // namespace

void JoinSteps(const Model& model, const Trace& trace, Structure& structure,
               const GridPolicy& policy) {
  StepJoiner joiner(model, trace, structure, policy);
  for (const Node& node : model.graph.nodes()) joiner.Visit(node);
  AddOtherWeights(model, trace, policy, structure);
}

}  // namespace quantplan
