// Chooses each operator's kernel once, and then runs them in order.
#include "src/formats/tflite/exact/interpreter.h"

#include <algorithm>
#include <map>

#include "src/base/errors.h"
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite {
namespace exact {
namespace {

Step Prepare(const Operation& operation) {
  for (const auto family : {PrepareConversion, PrepareMove, PrepareLayer, PrepareBatchMatMul,
                            PrepareArithmetic, PrepareActivation, PreparePool, PrepareReduction,
                            PrepareNormalization, PrepareFloatFunction}) {
    if (Step step = family(operation)) return step;
  }
  return PrepareLowered(operation);
}

// The graph's constants. A tensor with no elements is one, although a file stores nothing for it.
std::vector<Tensor> StoredConstants(const Subgraph& graph) {
  std::vector<Tensor> constants;
  for (const Variable& tensor : graph.tensors) {
    const Shape shape = StoredShape(tensor);
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
      throw InputError("the tensor '{}' needs a fixed shape", tensor.name);
    const bool misfit = tensor.data.type() != TypeOf(tensor.type) || tensor.data.shape() != shape;
    if (tensor.is_constant() && misfit)
      throw InputError("the constant '{}' is sparse or of an unsupported type", tensor.name);
    constants.push_back(tensor.data);
    if (ElementCount(shape) == 0) constants.back() = Tensor(TypeOf(tensor.type), shape);
  }
  for (const int t : graph.inputs) constants[t] = {};
  return constants;
}

// Kernels rely on each tensor being written once, before it is read.
void RequireOrder(const Subgraph& graph, const std::vector<Tensor>& constants) {
  std::vector<bool> ready(graph.tensors.size());
  for (size_t t = 0; t < ready.size(); ++t) ready[t] = constants[t].defined();
  for (const int t : graph.inputs) ready[t] = true;
  for (const Operator& op : graph.operators) {
    if (op.outputs.empty()) throw InputError("cannot run a {} with no output", op.Name());
    const Operation operation{graph, op, constants};
    for (const int t : op.inputs) {
      operation.Require(t == kAbsent || ready[t] || graph.tensors[t].is_state,
                        "an input is not computed before it");
    }
    for (const int t : op.outputs) {
      operation.Require(!ready[t], "its result is empty or has a value already");
      ready[t] = true;
    }
  }
  for (const int t : graph.outputs) {
    if (!ready[t]) throw InputError("nothing computes the output '{}'", graph.tensors[t].name);
  }
}

}  // namespace
}  // namespace exact

Interpreter::Interpreter(Subgraph graph)
    : graph_(std::move(graph)), constants_(exact::StoredConstants(graph_)) {
  exact::RequireOrder(graph_, constants_);
  std::map<int, size_t> last_reader;
  std::vector<int> kept = graph_.outputs;
  for (const Operator& op : graph_.operators) {
    const exact::Operation operation{graph_, op, constants_};
    if (operation.Result().type == Element::COMPLEX64) {
      // No Tensor is complex, so this runs as a part of each operator that reads its result.
      operation.Require(
          op.outputs.size() == 1 && !std::ranges::count(graph_.outputs, op.outputs[0]),
          "a complex result must stand alone, and be no output of the model");
      kept.insert(kept.end(), op.inputs.begin(), op.inputs.end());
      continue;
    }
    exact::Step step = exact::Prepare(operation);
    const auto is_constant = [&](int t) { return t == kAbsent || constants_[t].defined(); };
    if (std::ranges::all_of(op.inputs, is_constant)) {
      step(constants_);
      continue;
    }
    for (const int t : op.inputs) last_reader[t] = stages_.size();
    stages_.push_back({std::move(step)});
  }
  last_reader.erase(kAbsent);
  for (const int t : kept) last_reader.erase(t);
  for (const auto& [t, stage] : last_reader) stages_[stage].last_reads.push_back(t);
}

std::vector<Tensor> Interpreter::Run(const std::vector<Tensor>& inputs, Keep keep) const {
  if (inputs.size() != graph_.inputs.size())
    throw InputError("the model takes {} inputs, not {}", graph_.inputs.size(), inputs.size());
  std::vector<Tensor> values = constants_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Variable& port = graph_.tensors[graph_.inputs[i]];
    const Shape shape = exact::StoredShape(port);
    if (inputs[i].type() != TypeOf(port.type) || inputs[i].shape() != shape) {
      throw InputError("the input '{}' must be {} {}, not {} {}", port.name,
                       NameOf(TypeOf(port.type)), ShapeText(shape), NameOf(inputs[i].type()),
                       ShapeText(inputs[i].shape()));
    }
    values[graph_.inputs[i]] = inputs[i];
  }
  for (const Stage& stage : stages_) {
    stage.compute(values);
    if (keep == Keep::kAll) continue;
    for (const int t : stage.last_reads) values[t] = {};
  }
  return values;
}

}  // namespace quantplan::tflite
