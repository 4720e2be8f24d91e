// Before:  Conv -> a -> MaxPool -> b -> Conv -> c -> Add(c, b) -> d -> Gemm -> e -> Softmax
// After:   a:A, b:A, c:B, d:C, e:float
//
// Layers read integers, and convolutions write them. An operator between layers runs on integers if
// it can and all its inputs can be integers. One that only moves values leaves them on its input's
// grid: rounding again would add noise, and a needless variable. Everything else stays float, so
// that masks, norms and decoded boxes never set a range.
#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/connected_components.hpp>
#include <format>
#include <ranges>

#include "src/passes/analyze.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

class GridAssigner {
 public:
  GridAssigner(const Model& model, const Trace& trace, Structure& structure,
               const GridPolicy& policy)
      : model_(model), trace_(trace), structure_(structure), policy_(policy) {}

  void Run() {
    FindAvailable();
    FindWanted();
    for (const Port& input : model_.inputs) Add(input.name, nullptr);
    for (const Step& step : structure_.steps) {
      for (const std::string& output : step.outputs) Add(output, &step);
    }
    if (!policy_.shares_grid.empty()) MergeGrids();
    for (Layer& layer : structure_.layers) {
      layer.input_grid = structure_.activations[index_.at(layer.input)].grid;
    }
  }

 private:
  [[nodiscard]] const Node& FirstNode(const Step& step) const {
    const Node* node = model_.graph.Producer(step.outputs[0]);
    if (node->name == step.nodes[0]) return *node;
    const auto& readers = model_.graph.Consumers(step.inputs[0]);
    return **std::ranges::find(readers, step.nodes[0], &Node::name);
  }

  [[nodiscard]] Role StepRole(const Step& step) const {
    return step.inputs.empty() || step.outputs.empty() ? Role::kFloat
                                                       : RoleOf(FirstNode(step), model_);
  }

  // The inputs that an operator computes on, as opposed to shapes, indices and bounds.
  [[nodiscard]] Names Operands(const Step& step) const {
    const Node& node = FirstNode(step);
    const bool all = node.op == "Add" || node.op == "Mul" || node.op == "Concat";
    return all ? node.inputs : Names{node.inputs[0]};
  }

  [[nodiscard]] bool CanRunOnIntegers(const Step& step) const {
    return StepRole(step) != Role::kFloat &&
           std::ranges::all_of(Operands(step),
                               [&](const auto& t) { return available_.contains(t); });
  }

  // Forwards: what can be on a grid with no detour through float.
  void FindAvailable() {
    for (const Port& input : model_.inputs) {
      if (input.type == Type::kFloat) available_.insert(input.name);
    }
    for (const Layer& layer : structure_.layers) available_.insert({layer.input, layer.output});
    for (const Step& step : structure_.steps) {
      if (!CanRunOnIntegers(step)) continue;
      for (const std::string& output : step.outputs) {
        if (trace_.at(output).type == Type::kFloat) available_.insert(output);
      }
    }
  }

  // Backwards: what an integer kernel reads or writes, and why.
  void FindWanted() {
    if (policy_.integer_io) {
      for (const Port& port : model_.inputs) wanted_[port.name] = "an integer input";
      for (const Port& port : model_.outputs) wanted_[port.name] = "an integer output";
    }
    for (const Step& step : structure_.steps | std::views::reverse) {
      if (step.layer != kNone) {
        const Layer& layer = structure_.layers[step.layer];
        wanted_[layer.input] = std::format("input of the layer {}", layer.name);
        if (layer.op == "Conv") wanted_.emplace(layer.output, "an integer convolution writes it");
        if (policy_.products_write_integers)
          wanted_.emplace(layer.output, "an integer product writes it");
      } else if (CanRunOnIntegers(step) && std::ranges::any_of(step.outputs, [&](const auto& t) {
                   return wanted_.contains(t);
                 })) {
        for (const std::string& operand : Operands(step)) {
          wanted_.emplace(operand,
                          std::format("input of the integer {} {}", step.ops[0], step.nodes[0]));
        }
      }
    }
  }

  void Add(const std::string& name, const Step* step) {
    const TensorInfo& info = trace_.at(name);
    Activation activation{.name = name,
                          .shape = info.shape,
                          .elements = ElementCount(info.shape),
                          .type_bits = BitsOf(info.type),
                          .is_float = info.type == Type::kFloat};
    const Role role = step ? StepRole(*step) : Role::kFloat;
    const bool moves = role == Role::kView || role == Role::kMove;
    const auto parent = moves ? index_.find(Operands(*step)[0]) : index_.end();
    const int parent_grid =
        parent == index_.end() ? kNone : structure_.activations[parent->second].grid;

    if (!activation.is_float) {
      activation.why = "not float32";
    } else if (parent_grid != kNone) {
      activation.grid = parent_grid;
      activation.why = std::format("{} only moves the values of {}", step->ops[0], parent->first);
    } else if (wanted_.contains(name)) {
      activation.grid = static_cast<int>(structure_.grids.size());
      activation.why = wanted_.at(name);
      structure_.grids.emplace_back();
    } else {
      activation.why = "no integer kernel reads it";
    }
    if (activation.grid != kNone) structure_.grids[activation.grid].tensors.push_back(name);
    if (role == Role::kView && parent != index_.end() && activation.grid == parent_grid) {
      const int owner = structure_.activations[parent->second].view_of;
      activation.view_of = owner == kNone ? parent->second : owner;
    }
    index_[name] = static_cast<int>(structure_.activations.size());
    structure_.activations.push_back(std::move(activation));
  }

  // The grids that the target's operators tie together are the components of a graph.
  void MergeGrids() {
    const auto grid_of = [&](const std::string& t) {
      return structure_.activations[index_.at(t)].grid;
    };
    boost::adjacency_list<boost::vecS, boost::vecS, boost::undirectedS> ties(
        structure_.grids.size());
    for (const Step& step : structure_.steps) {
      if (std::ranges::count(policy_.shares_grid, step.ops[0]) == 0 || !CanRunOnIntegers(step) ||
          grid_of(step.outputs[0]) == kNone) {
        continue;
      }
      for (const std::string& operand : Operands(step)) {
        if (grid_of(operand) != kNone)
          boost::add_edge(grid_of(operand), grid_of(step.outputs[0]), ties);
      }
      structure_.activations[index_.at(step.outputs[0])].why =
          std::format("the target's {} keeps the grid of its input", step.ops[0]);
    }
    std::vector<int> merged(structure_.grids.size());
    structure_.grids.assign(boost::connected_components(ties, merged.data()), {});
    for (Activation& activation : structure_.activations) {
      if (activation.grid == kNone) continue;
      activation.grid = merged[activation.grid];
      structure_.grids[activation.grid].tensors.push_back(activation.name);
    }
  }

  const Model& model_;
  const Trace& trace_;
  Structure& structure_;
  const GridPolicy& policy_;
  std::set<std::string> available_;
  std::map<std::string, std::string> wanted_;
  std::map<std::string, int> index_;
};

}  // namespace

void AssignGrids(const Model& model, const Trace& trace, Structure& structure,
                 const GridPolicy& policy) {
  GridAssigner(model, trace, structure, policy).Run();
}

}  // namespace quantplan
