// Describes the graph that will be written, in the names of the ONNX model that simulates it. Each
// operator is a step and each of its tensors an activation. What only the lowering needs, such as a
// transpose to NCHW, is a step of its own whose result is a view, and takes no memory.
#include <algorithm>
#include <format>
#include <set>

#include "src/formats/tflite/detection.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/passes.h"
#include "src/passes/analyze.h"

namespace quantplan::tflite {
namespace {

constexpr int64_t kShortestRow = 8;  // With shorter ones, the scales would undo the saving.

int64_t CalleeConstantBytes(const Operator& op) {
  int64_t bytes = 0;
  for (const auto& callee : op.callees) {
    std::set<int> read;
    for (const Operator& inner : callee->operators) {
      read.insert(inner.inputs.begin(), inner.inputs.end());
      bytes += CalleeConstantBytes(inner);
    }
    read.erase(kAbsent);
    for (const int t : read) bytes += callee->tensors[t].data.byte_size();
  }
  return bytes;
}

class Describer {
 public:
  Describer(const Blueprint& blueprint, const Model& model, const Trace& trace, int batch)
      : blueprint_(blueprint), model_(model), trace_(trace), batch_(batch) {}

  Structure Run(const Target& target) && {
    for (int t = 0; t < std::ssize(links_.values); ++t) tensor_of_[links_.values[t]] = t;
    AddSteps();
    for (const Port& input : model_.inputs) AddActivation(input.name);
    for (const Step& step : structure_.steps) {
      for (const std::string& output : step.outputs) AddActivation(output);
    }
    for (int op = 0; op < std::ssize(graph_.operators); ++op) {
      if (LayerFormOf(graph_.operators[op], graph_)) AddLayer(op);
    }
    AddOtherWeights();
    CountOtherConstants();
    FitToTarget(model_, target, 0, structure_);
    ApplyKernelRules(target);
    return std::move(structure_);
  }

 private:
  // An operator's step goes where its last node is: after the views that it reads.
  void AddSteps() {
    std::map<std::string, int> owner;
    for (int op = 0; const Names& nodes : links_.nodes) {
      for (const std::string& node : nodes) owner[node] = op;
      ++op;
    }
    std::vector<const Node*> pending;
    for (const Node& node : model_.graph.nodes()) {
      if (!owner.contains(node.name)) {
        AddStep({&node});
        continue;
      }
      pending.push_back(&node);
      if (node.name != links_.nodes[owner[node.name]].back()) continue;
      step_of_.push_back(static_cast<int>(structure_.steps.size()));
      AddStep(std::exchange(pending, {}));
    }
  }

  void AddStep(const std::vector<const Node*>& nodes) {
    Step& step = structure_.steps.emplace_back();
    const std::set<const Node*> inside(nodes.begin(), nodes.end());
    for (const Node* node : nodes) {
      step.nodes.push_back(node->name);
      step.ops.push_back(node->op);
      for (const std::string& input : node->Reads()) {
        const bool outside =
            !model_.Constant(input) && !inside.contains(model_.graph.Producer(input));
        if (outside && std::ranges::count(step.inputs, input) == 0) step.inputs.push_back(input);
      }
      for (const std::string& output : node->outputs) {
        const bool leaves =
            std::ranges::any_of(model_.graph.Consumers(output),
                                [&](const Node* reader) { return !inside.contains(reader); });
        if (leaves || tensor_of_.contains(output) || links_.views.contains(output))
          step.outputs.push_back(output);
      }
    }
  }

  int GridOf(int tensor) {
    const int first = blueprint_.placement.tensors[tensor].grid;
    if (first == kNone) return kNone;
    const auto [entry, is_new] = grid_index_.emplace(first, structure_.grids.size());
    if (!is_new) return entry->second;
    structure_.grids.push_back({.tensors = {links_.values[first]}});
    return entry->second;
  }

  // Replaces what FitToTarget has read off the ONNX nodes by what holds for the TFLite operators.
  void ApplyKernelRules(const Target& target) {
    for (Grid& grid : structure_.grids) grid.fixed.clear(), grid.also_rounded.clear();
    for (Step& step : structure_.steps) step.why_float.clear();
    for (size_t i = 0; i < graph_.operators.size(); ++i) {
      const Operator& op = graph_.operators[i];
      const int result = op.outputs[0];
      Step& step = structure_.steps[step_of_[i]];
      if (step.ops.size() > 2) step.ops = {op.Name()};
      const Dataflow::Operation& placed = blueprint_.placement.operators[i];
      const bool computes_floats =
          graph_.tensors[result].is_float() || SelectsBoxes(op) || !op.callees.empty();
      if (computes_floats && !placed.obstacle.empty()) step.why_float = "it " + placed.obstacle;
      if (!placed.on_integers || !blueprint_.placement.IsInteger(result)) continue;
      const Kernel& kernel = *FindKernel(op.code);
      Grid& grid = structure_.grids[GridOf(result)];
      if (target.fixed_outputs.contains(std::string(kernel.fixed.name)))
        grid.fixed = kernel.fixed.name;
      if (kernel.rule == GridRule::kBlends) grid.also_rounded.push_back(links_.values[result]);
    }
  }

  [[nodiscard]] bool IsQuantizedConstant(int tensor) const {
    if (flow_.writer[tensor] == kAbsent) return false;
    const Operator& writer = graph_.operators[flow_.writer[tensor]];
    return writer.code == Op::QUANTIZE && graph_.tensors[writer.inputs[0]].is_constant();
  }

  void AddActivation(const std::string& name) {
    const TensorInfo& info = trace_.at(name);
    Activation activation{.name = name,
                          .shape = info.shape,
                          .type_bits = BitsOf(info.type),
                          .is_float = info.type == Type::kFloat,
                          .why = "only the simulation has it"};
    const std::string viewed = links_.Viewed(name);
    if (tensor_of_.contains(viewed)) {
      const int t = tensor_of_.at(viewed);
      activation.grid = GridOf(t);
      activation.why =
          graph_.tensors[t].is_float() ? blueprint_.placement.tensors[t].why : "not float32";
      // A constant on a grid is in flash.
      activation.elements =
          IsQuantizedConstant(t) ? 0 : (ElementCount(info.shape) + batch_ - 1) / batch_;
    }
    if (viewed != name) {
      activation.view_of = index_.at(viewed);
      activation.why = std::format("{} in another layout", viewed);
    }
    if (activation.grid != kNone) {
      Names& members = structure_.grids[activation.grid].tensors;
      if (members[0] != name) members.push_back(name);
    }
    index_[name] = static_cast<int>(structure_.activations.size());
    structure_.activations.push_back(std::move(activation));
  }

  int WeightIndex(const std::string& name, int axis) {
    const auto [entry, is_new] = weight_index_.emplace(name, structure_.weights.size());
    if (is_new) structure_.weights.push_back({name, trace_.at(name).shape, axis});
    return entry->second;
  }

  void AddLayer(int op) {
    const std::string& weights = links_.parameters.at({op, 1});
    const auto& readers = model_.graph.Consumers(weights);
    const Node& node = **std::ranges::find(readers, links_.nodes[op][0], &Node::name);
    const int index = structure_.steps[step_of_[op]].layer =
        static_cast<int>(structure_.layers.size());
    const int w = WeightIndex(weights, node.Is("ConvTranspose") ? 1 : 0);
    Weight& weight = structure_.weights[w];
    weight.layers.push_back(index);
    // Each element of the smaller side of a convolution meets one slice of the first axis.
    const Shape& small_side =
        trace_.at(node.Is("ConvTranspose") ? node.inputs[0] : node.outputs[0]).shape;
    structure_.layers.push_back(
        {.name = node.name,
         .op = node.op,
         .weight = w,
         .input = node.inputs[0],
         .input_grid = structure_.activations[index_.at(node.inputs[0])].grid,
         .bias = node.inputs[2],
         .bias_in_accumulator = true,
         .product = node.outputs[0],
         .sum = node.outputs[0],
         .output = links_.values[graph_.operators[op].outputs[0]],
         .macs = ElementCount(small_side) * (weight.elements() / weight.shape[0]) / batch_});
    for (const int input : {1, LayerFormOf(graph_.operators[op].code)->bias})
      planned_.emplace(op, input);
  }

  // Tables and recurrent weights are stored as integers, and dequantized when the model runs.
  // TFLite Micro cannot do that by channel, and has no RAM for it.
  void AddOtherWeights() {
    if (blueprint_.options.runtime != Runtime::kLiteRt) return;
    for (const auto& [place, name] : links_.parameters) {
      const Op code = graph_.operators[place.first].code;
      if (LayerFormOf(code) || IsStreaming(code)) continue;
      if (trace_.at(name).shape.at(1) < kShortestRow) continue;
      Weight& weight = structure_.weights[WeightIndex(name, 0)];
      weight.readers.push_back(links_.nodes[place.first][0]);
      if (code == Op::GATHER || code == Op::EMBEDDING_LOOKUP) weight.kind = "table";
      planned_.insert(place);
    }
  }

  void CountOtherConstants() {
    std::set<int> counted;
    for (int op = 0; const Operator& reader : graph_.operators) {
      for (int i = 0; i < std::ssize(reader.inputs); ++i) {
        const int t = reader.inputs[i];
        if (t == kAbsent || !graph_.tensors[t].is_constant() || planned_.contains({op, i}))
          continue;
        const Tensor& data = graph_.tensors[t].data;
        if (reader.code == Op::QUANTIZE) {
          structure_.other_constant_bytes += data.size();
        } else if (counted.insert(t).second) {
          structure_.other_constant_bytes += data.byte_size();
        }
      }
      structure_.other_constant_bytes += CalleeConstantBytes(reader);
      ++op;
    }
  }

  const Blueprint& blueprint_;
  const Subgraph& graph_ = blueprint_.file.graphs[0];
  const Links& links_ = blueprint_.links;
  const Flow flow_{graph_};
  const Model& model_;
  const Trace& trace_;
  int batch_;

  Structure structure_;
  std::map<std::string, int> tensor_of_, index_, weight_index_;
  std::map<int, int> grid_index_;
  std::vector<int> step_of_;               // By operator.
  std::set<std::pair<int, int>> planned_;  // Operators and positions of weights and biases.
};

}  // namespace

Structure Describe(const Blueprint& blueprint, const Model& model, const Trace& trace, int batch,
                   const Target& target) {
  return Describer(blueprint, model, trace, batch).Run(target);
}

}  // namespace quantplan::tflite
