// A plan for a microcontroller counts every byte and repeats every integer, from one run's shapes.
#include "src/base/errors.h"
#include "src/formats/tflite/detection.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

// What keeps an operator from that, or nothing.
std::string_view WhyNotStatic(const Operator& op, const std::vector<bool>& selected) {
  if (!op.callees.empty()) return "runs other graphs";
  if (IsRandom(op.code)) return "draws random numbers";
  const bool slices = op.code == Op::SLICE || op.code == Op::STRIDED_SLICE;
  const bool keeps_selected = slices && op.Input(2) != kAbsent && selected[op.inputs[2]];
  if (op.code == Op::WHERE || op.code == Op::UNIQUE || keeps_selected)
    return "has a size that depends on the data";
  return "";
}

}  // namespace

void RequireStaticGraph(const Subgraph& graph) {
  const std::vector<bool> selected = FindSelected(graph);
  for (const Operator& op : graph.operators) {
    const std::string_view why = WhyNotStatic(op, selected);
    if (why.empty()) continue;
    throw InputError(
        "the {} that writes '{}' {}, so it cannot be planned for a microcontroller. Export the "
        "model without it, or use --target tflite",
        op.Name(), graph.tensors[op.outputs[0]].name, why);
  }
}

}  // namespace quantplan::tflite
