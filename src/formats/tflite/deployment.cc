// Tells the planner what each operator of the file can run at, and the RAM that it works in.
#include "src/formats/tflite/micro/arena.h"
#include "src/formats/tflite/passes.h"
#include "src/passes/analyze.h"

namespace quantplan::tflite {
namespace {

// Conversions and operators on indices have no choice of kernel. Nor does the plan choose for one
// that has an integer kernel, and was left in float on its way to a float output.
bool NeedsKernel(const Blueprint& blueprint, size_t index) {
  const Subgraph& graph = blueprint.file.graphs[0];
  const Operator& op = graph.operators[index];
  const Dataflow::Operation& placed = blueprint.placement.operators[index];
  if (placed.origin == kNone) return false;
  if (placed.on_integers) return true;
  const auto is_real = [&](int t) { return t != kAbsent && graph.tensors[t].is_float(); };
  if (std::ranges::none_of(op.inputs, is_real) && std::ranges::none_of(op.outputs, is_real))
    return false;
  return blueprint.options.integer_io || placed.needs_integers || !FindKernel(op.code);
}

void AddScratch(const Operator& op, const Subgraph& graph, StepKernel& kernel) {
  if (kernel.widest_bits == 0) {
    kernel.scratch_bytes = ScratchBytes(op, graph, kFloatBits, kFloatBits);
    return;
  }
  kernel.scratch_bytes = ScratchBytes(op, graph, 8, 8);
  kernel.packed_scratch_bytes = ScratchBytes(op, graph, 8, 4);
  kernel.wide_scratch_bytes = ScratchBytes(op, graph, kernel.widest_bits, 8);
  kernel.wide_table_bytes = std::max<int64_t>(
      0, PersistentBytes(op, graph, kernel.widest_bits) - PersistentBytes(op, graph, 8));
}

}  // namespace

Deployment DescribeDeployment(const Blueprint& blueprint, const Structure& structure, int batch) {
  const auto& [file, options, placement, links] = blueprint;
  const Subgraph& graph = file.graphs[0];
  Deployment deployment{.on_microcontroller = options.runtime != Runtime::kLiteRt,
                        .avoids_floats = options.avoids_floats,
                        .batch = batch};
  for (size_t t = 0; t < graph.tensors.size(); ++t) {
    const Variable& tensor = graph.tensors[t];
    if (!links.values[t].empty())
      deployment.tensors[links.values[t]] = {tensor.name, links.transposed[t]};
    if (tensor.is_transposed_port) deployment.transposed_ports.push_back(tensor.name);
  }

  std::map<std::string, int> step_of;
  for (int s = 0; const Step& step : structure.steps) step_of[step.nodes[0]] = s++;
  const std::map<std::string, int> activation_of = IndexActivations(structure);
  const auto on_grids = [&](const std::vector<int>& tensors) {
    std::vector<int> activations;
    for (const int t : tensors) {
      if (placement.IsInteger(t)) activations.push_back(activation_of.at(links.values[t]));
    }
    return activations;
  };
  for (size_t i = 0; i < graph.operators.size(); ++i) {
    if (!NeedsKernel(blueprint, i)) continue;
    const Operator& op = graph.operators[i];
    StepKernel& kernel = deployment.kernels.emplace_back(step_of.at(links.nodes[i][0]), op.Name());
    if (placement.operators[i].on_integers) {
      kernel.widest_bits = FindKernel(op.code)->WidestIn(options.runtime);
      kernel.operands = on_grids(placement.operators[i].OperandTensors());
      kernel.results = on_grids(op.outputs);
    }
    if (options.runtime == Runtime::kMicro) AddScratch(op, graph, kernel);
  }
  return deployment;
}

}  // namespace quantplan::tflite
