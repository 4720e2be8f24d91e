#include <algorithm>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

// The passes rely on this: each tensor is written once, before it is read.
void CheckFlow(Subgraph& graph) {
  std::vector<bool> written(graph.tensors.size());
  const auto write = [&](int t) {
    if (written[t] || graph.tensors[t].is_constant()) {
      throw InputError("the model is malformed: the tensor '{}' is written twice",
                       graph.tensors[t].name);
    }
    written[t] = true;
  };
  const auto read = [&](int t) {
    if (t == kAbsent || written[t]) return;
    Variable& tensor = graph.tensors[t];
    if (tensor.is_constant() || tensor.is_state) return;
    // A constant without elements has no bytes to tell it by.
    if (tensor.shape != std::vector{0} || TypeOf(tensor.type) == Type::kUndefined) {
      throw InputError("the model is malformed: the tensor '{}' is read before it is written",
                       tensor.name);
    }
    tensor.data = Tensor(TypeOf(tensor.type), {0});
  };
  std::ranges::for_each(graph.inputs, write);
  for (const Operator& op : graph.operators) {
    if (op.inputs.empty() || op.inputs[0] == kAbsent || op.outputs.empty()) {
      throw InputError("the model is malformed: a {} has no input or no output", op.Name());
    }
    std::ranges::for_each(op.inputs, read);
    std::ranges::for_each(op.outputs, write);
  }
  for (const int t : graph.outputs) {
    read(t);
    if (graph.tensors[t].type == Element::COMPLEX64)
      throw InputError("the model's output '{}' is complex", graph.tensors[t].name);
  }
  if (graph.inputs.empty() || graph.outputs.empty())
    throw InputError("the model has no input or no output");
}

// The indices of the graphs that an operator runs.
std::vector<int> CalledGraphs(const Operator& op) {
  if (op.code == Op::IF)
    return {op.Get<schema::IfT>().then_graph, op.Get<schema::IfT>().else_graph};
  if (op.code == Op::WHILE)
    return {op.Get<schema::WhileT>().condition_graph, op.Get<schema::WhileT>().body_graph};
  const schema::CompositeT* composite = op.later_options.AsComposite();
  if (op.code == Op::STABLEHLO_COMPOSITE && composite) return {composite->decomposition};
  return {};
}

// Checks and simplifies graphs, and gives each operator the graphs that it runs.
class GraphOpener {
 public:
  explicit GraphOpener(const File& file) : file_(file) {}

  Subgraph Open(int index, int depth) {
    Subgraph graph = file_.graphs[index];
    // Each call is lowered apart, so a few graphs that call each other could expand without end.
    opened_ += std::ssize(graph.operators) + std::ssize(graph.tensors);
    if (depth > kDeepestSubgraph || (depth > 0 && opened_ > kMostNodes))
      throw InputError("the model's graphs call each other too deeply or too often");
    RefuseQuantized(graph);
    RequireRules(graph);
    if (!file_.unread.empty()) {
      throw InputError("the model uses a part of the TFLite format that is not read: {}",
                       file_.unread[0]);
    }
    CheckFlow(graph);
    WidenConstants(graph);
    Simplify(graph);
    for (Operator& op : graph.operators) {
      for (const int called : CalledGraphs(op)) op.callees.push_back(OpenCallee(op, called, depth));
    }
    return graph;
  }

 private:
  std::shared_ptr<const Subgraph> OpenCallee(const Operator& op, int index, int depth) {
    if (index < 1 || index >= std::ssize(file_.graphs)) {
      throw InputError("the model is damaged: a {} runs graph {} of {}", op.Name(), index,
                       file_.graphs.size());
    }
    // A WHILE's condition is lowered twice, which nested loops would multiply.
    const int64_t before = opened_;
    auto callee = std::make_shared<const Subgraph>(Open(index, depth + 1));
    if (op.code == Op::WHILE && op.callees.empty()) opened_ += opened_ - before;
    if (std::ranges::any_of(callee->tensors, &Variable::is_state))
      throw InputError("the graph that a {} runs has a recurrent state", op.Name());
    return callee;
  }

  const File& file_;
  int64_t opened_ = 0;  // Operators and tensors.
};

}  // namespace

File OpenFloatFile(std::string_view bytes) {
  File file = ParseFile(bytes);
  file.graphs[0] = GraphOpener(file).Open(0, 0);
  return file;
}

Model Read(std::string_view bytes) { return Lower(OpenFloatFile(bytes).graphs[0]).model; }

}  // namespace quantplan::tflite
