// Describes a TFLite graph to the placement pass, from the table of its runtime's kernels, and
// gives the graph the conversions that the pass adds.
#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "src/formats/tflite/detection.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

static_assert(kAbsent == kNone);

// A constant beyond this is a mask, beside which everything else would round to zero.
constexpr float kLargestOperand = 5000;

bool IsMask(const Variable& tensor) {
  const auto is_huge = [](float value) { return !(std::abs(value) <= kLargestOperand); };
  return tensor.is_constant() && tensor.is_float() &&
         std::ranges::any_of(tensor.data.floats(), is_huge);
}

// By operator: whether a layer depends on it.
std::vector<bool> FindAncestorsOfLayers(const Subgraph& graph) {
  std::vector<bool> ancestors(graph.operators.size());
  std::set<int> read;
  for (size_t i = ancestors.size(); i-- > 0;) {
    const Operator& op = graph.operators[i];
    ancestors[i] = std::ranges::any_of(op.outputs, [&](int t) { return read.contains(t); });
    // A shape does not depend on the values.
    if ((ancestors[i] && op.code != Op::SHAPE) || LayerFormOf(op, graph))
      read.insert(op.inputs.begin(), op.inputs.end());
  }
  return ancestors;
}

// Why an operator that is not a layer cannot run on integers, or nothing.
std::string ObstacleOf(const Operator& op, const Subgraph& graph, const Options& options,
                       bool needs_integers) {
  if (!op.callees.empty()) return "runs other graphs, and only the first is quantized";
  const Kernel* kernel = FindKernel(op.code);
  if (!kernel || kernel->WidestIn(options.runtime) == 0) return "has no integer kernel";
  if (kernel->IsTabulatedIn(options.runtime) && !options.avoids_floats)
    return "has no integer kernel";
  if (LayerFormOf(op.code)) return "has weights that are not constant";
  if (kernel->delicate && !options.integer_io && !needs_integers)
    return "spans too wide a range for a grid";
  if (!options.avoids_floats && !options.by_first_rules && IsLongInnerSoftmax(op, graph))
    return "has rows too long for steps of 1/256";
  // LiteRT can hold such a table with a scale for each row.
  if (op.code == Op::GATHER && graph.tensors[op.inputs[0]].is_constant() &&
      options.runtime == Runtime::kLiteRt)
    return "reads a table";
  for (const int i : kernel->Operands(op)) {
    if (IsMask(graph.tensors[op.inputs[i]])) return "has a constant too large for a grid";
  }
  return "";
}

Dataflow DataflowOf(const Subgraph& graph, const Options& options) {
  Dataflow flow{.inputs = graph.inputs, .outputs = graph.outputs};
  // Detections stay float even among integer outputs, as in files from TensorFlow's converter. A
  // grid would blur their class numbers and their count, to save a few bytes.
  const std::vector<bool> selected = FindSelected(graph);
  std::erase_if(flow.outputs, [&](int t) { return selected[t]; });
  for (const Variable& tensor : graph.tensors)
    flow.tensors.push_back({tensor.name, tensor.is_float(), tensor.is_constant()});
  // On a target without floats, only what follows the last layer may run in float for the sake of
  // float outputs.
  std::vector<bool> needs_integers(graph.operators.size());
  if (options.avoids_floats && !options.by_second_rules)
    needs_integers = FindAncestorsOfLayers(graph);
  for (int i = 0; const Operator& op : graph.operators) {
    Dataflow::Operation described{.kind = op.Name(),
                                  .inputs = op.inputs,
                                  .outputs = op.outputs,
                                  .is_layer = LayerFormOf(op, graph).has_value(),
                                  .reads_only_shape = op.code == Op::SHAPE,
                                  .needs_integers = needs_integers[i],
                                  .origin = i++};
    if (!described.is_layer)
      described.obstacle = ObstacleOf(op, graph, options, described.needs_integers);
    if (described.obstacle.empty() && selected[op.outputs[0]])
      described.obstacle = "follows the selection of boxes";
    if (const Kernel* kernel = FindKernel(op.code)) {
      described.operands = kernel->Operands(op);
      described.rule = kernel->rule;
      described.has_fixed_grid = !kernel->fixed.name.empty();
    }
    flow.operators.push_back(std::move(described));
  }
  return flow;
}

void AddConversions(const Dataflow& flow, Subgraph& graph) {
  for (size_t t = graph.tensors.size(); t < flow.tensors.size(); ++t)
    graph.tensors[AddLike(graph, flow.tensors[t].copy_of, "")].name = flow.tensors[t].name;
  const std::vector<Operator> source = std::exchange(graph.operators, {});
  for (const Dataflow::Operation& op : flow.operators) {
    Operator& placed = graph.operators.emplace_back();
    if (op.origin == kNone) {
      placed.code = flow.IsInteger(op.outputs[0]) ? Op::QUANTIZE : Op::DEQUANTIZE;
    } else {
      placed = source[op.origin];
    }
    placed.inputs = op.inputs;
    placed.outputs = op.outputs;
  }
  NameTensors(graph);
}

}  // namespace

Dataflow PlaceConversions(Subgraph& graph, const Options& options) {
  Dataflow flow = DataflowOf(graph, options);
  PlaceIntegers(flow, {.integer_io = options.integer_io,
                       .converts_by_copy = true,
                       .avoids_floats = options.avoids_floats});
  AddConversions(flow, graph);
  return flow;
}

}  // namespace quantplan::tflite
