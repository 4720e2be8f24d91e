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

}  // namespace

File OpenFloatFile(std::string_view bytes) {
  File file = ParseFile(bytes);
  Subgraph& graph = file.graphs[0];
  RefuseQuantized(graph);
  RequireRules(graph);
  if (!file.unread.empty()) {
    throw InputError("the model uses a part of the TFLite format that is not read: {}",
                     file.unread[0]);
  }
  CheckFlow(graph);
  WidenConstants(graph);
  Simplify(graph);
  return file;
}

Model Read(std::string_view bytes) { return Lower(OpenFloatFile(bytes).graphs[0]).model; }

}  // namespace quantplan::tflite
