// Describes an ONNX model's steps to the placement pass, and makes activations and grids of its
// answer.
#include <algorithm>
#include <numeric>

#include "src/passes/analyze.h"
#include "src/passes/dataflow.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

class GridAssigner {
 public:
  GridAssigner(const Model& model, const Trace& trace, Structure& structure,
               const GridPolicy& policy)
      : model_(model), trace_(trace), structure_(structure), policy_(policy) {}

  void Run() {
    for (const Port& input : model_.inputs) flow_.inputs.push_back(AddTensor(input.name));
    for (const Step& step : structure_.steps) AddOperation(step);
    for (const Port& output : model_.outputs) {
      if (index_.contains(output.name)) flow_.outputs.push_back(index_.at(output.name));
    }
    PlaceIntegers(flow_, {.integer_io = policy_.integer_io});
    for (const Dataflow::Value& tensor : flow_.tensors) AddActivation(tensor);
    for (const auto& [view, parent] : views_) ShareMemory(view, parent);
    for (Layer& layer : structure_.layers)
      layer.input_grid = structure_.activations[index_.at(layer.input)].grid;
  }

 private:
  int AddTensor(const std::string& name) {
    const int index = static_cast<int>(flow_.tensors.size());
    index_[name] = index;
    flow_.tensors.push_back({name, trace_.at(name).type == Type::kFloat});
    return index;
  }

  [[nodiscard]] const Node& FirstNode(const Step& step) const {
    const Node* node = model_.graph.Producer(step.outputs[0]);
    if (node->name == step.nodes[0]) return *node;
    const auto& readers = model_.graph.Consumers(step.inputs[0]);
    return **std::ranges::find(readers, step.nodes[0], &Node::name);
  }

  void AddOperation(const Step& step) {
    Dataflow::Operation op{.kind = step.ops[0],
                           .name = step.nodes[0],
                           .origin = static_cast<int>(flow_.operators.size())};
    for (const std::string& output : step.outputs) op.outputs.push_back(AddTensor(output));
    if (step.layer != kNone) {
      op.inputs = {index_.at(structure_.layers[step.layer].input)};
      op.is_layer = true;
      op.may_write_floats = op.kind != "Conv" && !policy_.products_write_integers;
    } else if (step.inputs.empty() || step.outputs.empty()) {
      op.obstacle = "has no input or no output";
    } else {
      DescribeKernel(FirstNode(step), op);
    }
    op.operands.resize(op.inputs.size());
    std::iota(op.operands.begin(), op.operands.end(), 0);
    flow_.operators.push_back(std::move(op));
  }

  void DescribeKernel(const Node& node, Dataflow::Operation& op) {
    const Role role = RoleOf(node, model_);
    if (role == Role::kFloat) {
      op.obstacle = "has no integer form";
      return;
    }
    // The other inputs are shapes, indices and bounds.
    const bool reads_all = node.op == "Add" || node.op == "Mul" || node.op == "Concat";
    for (const std::string& operand :
         std::span(node.inputs).first(reads_all ? node.inputs.size() : 1)) {
      if (index_.contains(operand)) {
        op.inputs.push_back(index_.at(operand));
        if (IsLeftEmpty(operand, model_, trace_))
          op.obstacle = "has an input that the samples leave empty";
      } else {
        op.obstacle = "has a float constant";
      }
    }
    if (role == Role::kView || role == Role::kMove) {
      op.rule = GridRule::kMoves;
    } else if (std::ranges::count(policy_.shares_grid, op.kind) > 0) {
      op.rule = GridRule::kJoins;
    }
    if (role == Role::kView && op.obstacle.empty()) views_[op.outputs[0]] = op.inputs[0];
  }

  void AddActivation(const Dataflow::Value& tensor) {
    const TensorInfo& info = trace_.at(tensor.name);
    Activation activation{.name = tensor.name,
                          .shape = info.shape,
                          .elements = ElementCount(info.shape),
                          .type_bits = BitsOf(info.type),
                          .is_float = tensor.is_float,
                          .why = tensor.is_float ? tensor.why : "not float32"};
    if (tensor.grid != kNone) {
      const auto [entry, is_new] = grid_index_.emplace(tensor.grid, structure_.grids.size());
      if (is_new) structure_.grids.emplace_back();
      activation.grid = entry->second;
      structure_.grids[activation.grid].tensors.push_back(tensor.name);
    }
    structure_.activations.push_back(std::move(activation));
  }

  void ShareMemory(int view, int parent) {
    const Activation& viewed = structure_.activations[parent];
    if (structure_.activations[view].grid != viewed.grid) return;
    structure_.activations[view].view_of = viewed.view_of == kNone ? parent : viewed.view_of;
  }

  const Model& model_;
  const Trace& trace_;
  Structure& structure_;
  const GridPolicy& policy_;
  Dataflow flow_;                     // Its tensors are the activations, in their order.
  std::map<std::string, int> index_;  // Of those.
  std::map<int, int> views_;          // Each one's parent.
  std::map<int, int> grid_index_;
};

}  // namespace

void AssignGrids(const Model& model, const Trace& trace, Structure& structure,
                 const GridPolicy& policy) {
  GridAssigner(model, trace, structure, policy).Run();
}

}  // namespace quantplan
