// Before:  x -> SHAPE -> STRIDED_SLICE -> PACK -> s,   RESHAPE(x, s)
// After:   RESHAPE(x, constant s)
#include <algorithm>
#include <set>

#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {

void Freeze(Subgraph& graph, const Tensors& sample, bool fix_shapes) {
  const Flow flow(graph);
  std::set<int> known;
  Subgraph probe = graph;
  probe.outputs.clear();
  for (const Operator& op : graph.operators) {
    const bool by_shape = fix_shapes && op.code == Op::SHAPE;
    const bool by_constants = std::ranges::all_of(op.inputs, [&](int t) {
      return t == kAbsent || known.contains(t) || graph.tensors[t].is_constant();
    });
    const bool storable = std::ranges::none_of(op.outputs, [&](int t) {
      return flow.is_output[t] || graph.tensors[t].type == Element::COMPLEX64;
    });
    const bool folds = storable && !IsRandom(op.code) && (by_shape || by_constants);
    if (folds) known.insert(op.outputs.begin(), op.outputs.end());
    if (folds || fix_shapes)
      probe.outputs.insert(probe.outputs.end(), op.outputs.begin(), op.outputs.end());
  }
  if (probe.outputs.empty()) return;

  const Model lowered = Lower(probe).model;
  Tensors values =
      Session(Extract(lowered, {}, NamesOf(lowered.outputs)), Session::Rewrites::kNone).Run(sample);
  if (fix_shapes) {
    values.insert(sample.begin(), sample.end());
    probe.outputs.insert(probe.outputs.end(), graph.inputs.begin(), graph.inputs.end());
    for (Variable& tensor : graph.tensors) tensor.open_shape.clear();
  }
  for (const int t : probe.outputs) {
    Variable& tensor = graph.tensors[t];
    const Tensor& value = values.at(tensor.name);
    // A complex tensor is lowered with one more axis, for its two parts.
    tensor.shape.assign(value.shape().begin(),
                        value.shape().end() - (tensor.type == Element::COMPLEX64 ? 1 : 0));
    if (known.contains(t)) SetData(tensor, value.Clone());
  }
  Prune(graph);
  Simplify(graph);
}

}  // namespace quantplan::tflite
