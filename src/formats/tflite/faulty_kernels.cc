// Rewrites what TFLite Micro's kernels get wrong or refuse:
//
//   SPACE_TO_BATCH_ND with margins  ->  a PAD before it, as it pads with 0 and not the zero point
//   CONCATENATION of many inputs    ->  several, one after the other
//   ARG_MAX to an int64 output      ->  to an int32 one
#include <algorithm>
#include <utility>

#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

constexpr int kMostJoined = 10;  // TFLite Micro's limit for one CONCATENATION.

void PadApart(Operator& op, Subgraph& graph) {
  const Tensor margins = graph.tensors[op.inputs[2]].data.Cast(Type::kInt32);
  if (std::ranges::count(margins.As<int32_t>(), 0) == margins.size()) return;
  const int padded = AddLike(graph, op.inputs[0], "/padded");
  std::vector<int>& shape = graph.tensors[padded].shape;
  // The margins are of the axes after the batch.
  std::vector<int32_t> amounts(2 * shape.size());
  for (size_t i = 2; const int32_t margin : margins.As<int32_t>()) {
    shape.at(i / 2) += margin;
    amounts[i++] = margin;
  }
  const Tensor pairs = Int32s(amounts).Reshaped({std::ssize(shape), 2});
  const std::string name = graph.tensors[op.inputs[2]].name;
  graph.operators.push_back(
      MakeOperator(Op::PAD, {op.inputs[0], AddConstant(graph, name, pairs)}, padded));
  op.inputs[0] = padded;
  op.inputs[2] = AddConstant(graph, name + "/none", Tensor(Type::kInt32, margins.shape()));
}

// Joins the first inputs apart, and puts that result in their place.
void JoinFirstInputs(Operator& op, Subgraph& graph) {
  Operator first = op;
  first.inputs.resize(kMostJoined);
  first.label.clear();
  const int joined = AddLike(graph, op.outputs[0], "/part");
  first.outputs = {joined};
  std::vector<int>& shape = graph.tensors[joined].shape;
  const size_t axis = (op.Get<schema::ConcatT>().axis + shape.size()) % shape.size();
  shape[axis] = 0;
  for (const int t : first.inputs) shape[axis] += graph.tensors[t].shape[axis];
  graph.operators.push_back(std::move(first));
  op.inputs.erase(op.inputs.begin() + 1, op.inputs.begin() + kMostJoined);
  op.inputs[0] = joined;
}

void NarrowIndices(Operator& op, Subgraph& graph) {
  graph.tensors[op.outputs[0]].type = Element::INT32;
  if (op.code == Op::ARG_MAX) {
    op.Edit<schema::ArgMaxT>().type = Element::INT32;
  } else {
    op.Edit<schema::ArgMinT>().type = Element::INT32;
  }
}

}  // namespace

void AvoidFaultyKernels(Subgraph& graph, Runtime runtime) {
  const Flow flow(graph);
  for (Operator& op : std::exchange(graph.operators, {})) {
    if (op.code == Op::SPACE_TO_BATCH_ND) PadApart(op, graph);
    // An NPU runs the other two as they are.
    if (runtime == Runtime::kMicro) {
      while (op.code == Op::CONCATENATION && op.inputs.size() > kMostJoined)
        JoinFirstInputs(op, graph);
      const bool finds_index = op.code == Op::ARG_MAX || op.code == Op::ARG_MIN;
      if (finds_index && flow.readers[op.outputs[0]].empty()) NarrowIndices(op, graph);
    }
    graph.operators.push_back(std::move(op));
  }
  NameTensors(graph);
}

}  // namespace quantplan::tflite
