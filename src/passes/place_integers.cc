// Before:  Conv -> a -> MaxPool -> b -> Conv -> c -> Add(c, b) -> d -> Gemm -> e -> Softmax -> y
// After:   a:A, b:A, c:B, d:C, y:float
//
// Layers run on integers. Another operator does if it has an integer kernel, its operands can be
// integers with no detour through float, and its result is wanted as integers: by a layer, or by an
// integer output. Everything else stays float, so that masks, norms and decoded boxes never set a
// range. An operator that only moves values leaves them on its input's grid: rounding again would
// add noise, and a needless variable.
#include <algorithm>
#include <format>
#include <ranges>
#include <set>

#include "src/passes/dataflow.h"

namespace quantplan {
namespace {

using Operation = Dataflow::Operation;

// For each tensor that is wanted as integers, why.
using Wanted = std::map<int, std::string>;

// Forwards: whether each operator's operands can be on a grid with no detour through float.
std::vector<bool> FindReachable(const Dataflow& flow, const PlacementPolicy& policy) {
  std::set<int> available(flow.inputs.begin(), flow.inputs.end());
  for (const Operation& op : flow.operators) {
    if (op.is_layer) available.insert(op.OperandTensors()[0]);
  }
  const auto can_be_integers = [&](int t) {
    const Dataflow::Value& tensor = flow.tensors[t];
    return tensor.is_float && (tensor.is_constant || policy.avoids_floats || available.contains(t));
  };
  std::vector<bool> reachable;
  for (const Operation& op : flow.operators) {
    reachable.push_back(op.obstacle.empty() &&
                        std::ranges::all_of(op.OperandTensors(), can_be_integers));
    if (reachable.back()) available.insert(op.outputs.begin(), op.outputs.end());
  }
  return reachable;
}

// Backwards: puts on integers the layers, and the operators whose results are wanted so.
Wanted ChooseKernels(Dataflow& flow, const std::vector<bool>& reachable,
                     const PlacementPolicy& policy) {
  Wanted wanted;
  if (policy.integer_io) {
    for (const int t : flow.inputs) wanted[t] = "an integer input";
    for (const int t : flow.outputs) wanted[t] = "an integer output";
  }
  for (size_t i = flow.operators.size(); i-- > 0;) {
    Operation& op = flow.operators[i];
    const bool is_wanted =
        std::ranges::any_of(op.outputs, [&](int t) { return wanted.contains(t); });
    // Only on its way to a float output may an operator stay float on a chip without floats.
    const bool is_forced =
        policy.avoids_floats && (policy.integer_io || op.rule == GridRule::kReads);
    op.on_integers = reachable[i] && (op.is_layer || is_wanted || is_forced || op.needs_integers);
    if (!op.on_integers) continue;
    if (op.is_layer) {
      wanted[op.OperandTensors()[0]] = "input of the layer " + op.name;
      if (!op.may_write_floats)
        wanted.emplace(op.outputs[0], std::format("an integer {} writes it", op.kind));
      continue;
    }
    for (const int t : op.OperandTensors())
      wanted.emplace(t, std::format("input of the integer {} {}", op.kind, op.name));
  }
  return wanted;
}

// Gives each tensor that holds integers a grid, for now one of its own.
void MarkIntegers(Dataflow& flow, const std::vector<bool>& reachable, const Wanted& wanted,
                  const PlacementPolicy& policy) {
  const auto mark = [&](int t) {
    if (flow.tensors[t].is_float) flow.tensors[t].grid = t;
  };
  if (policy.integer_io) std::ranges::for_each(flow.inputs, mark);
  if (!policy.converts_by_copy) std::ranges::for_each(wanted | std::views::keys, mark);
  for (size_t i = 0; Operation& op : flow.operators) {
    const bool is_reachable = reachable[i++];
    if (!op.obstacle.empty()) continue;
    // What only moves or inspects integers loses nothing by running on them.
    const bool is_exact = op.rule == GridRule::kMoves || op.rule == GridRule::kReads;
    if (is_exact && flow.IsInteger(op.OperandTensors().at(0))) op.on_integers = true;
    if (!op.on_integers) {
      op.obstacle = is_reachable ? "leads to no layer or integer output" : "reads a float tensor";
    } else if (policy.converts_by_copy || op.rule == GridRule::kMoves) {
      std::ranges::for_each(op.outputs, mark);
    }
  }
}

// Merges the grids that kernels tie together. A joining operator's result stands for the merged
// grid, since it holds all of the operands' values.
void ShareGrids(Dataflow& flow) {
  std::vector<Dataflow::Value>& tensors = flow.tensors;
  const auto root = [&](int t) {
    while (tensors[t].grid != t) t = tensors[t].grid;
    return t;
  };
  for (const Operation& op : flow.operators) {
    if (!op.on_integers || op.rule == GridRule::kOwn || op.rule == GridRule::kReads) continue;
    const std::vector<int> operands = op.OperandTensors();
    for (const int result : op.outputs) {
      if (!flow.IsInteger(result)) continue;
      if (op.rule != GridRule::kJoins) {
        tensors[result].grid = root(operands[0]);
        const char* does = op.rule == GridRule::kMoves ? "only moves the values" : "keeps the grid";
        tensors[result].why = std::format("{} {} of {}", op.kind, does, tensors[operands[0]].name);
        continue;
      }
      for (const int t : operands) {
        tensors[root(t)].grid = result;
        tensors[t].why =
            std::format("{} needs it on the grid of {}", op.kind, tensors[result].name);
      }
    }
  }
  for (int t = 0; t < std::ssize(tensors); ++t) {
    if (flow.IsInteger(t)) tensors[t].grid = root(t);
  }
}

void ExplainRoundingInPlace(Dataflow& flow, const Wanted& wanted) {
  for (int t = 0; Dataflow::Value& tensor : flow.tensors) {
    tensor.why = wanted.contains(t) ? wanted.at(t) : "no integer kernel reads it";
    ++t;
  }
}

void ExplainCopies(Dataflow& flow, bool integer_io) {
  std::vector<Dataflow::Value>& tensors = flow.tensors;
  for (const int t : flow.inputs)
    tensors[t].why = integer_io ? "an integer input" : "a float input";
  for (const Operation& op : flow.operators) {
    Dataflow::Value& from = tensors[op.inputs[0]];
    for (const int t : op.outputs) {
      if (op.on_integers) {
        tensors[t].why = std::format("an integer {} writes it", op.kind);
      } else if (op.origin != kNone) {
        tensors[t].why = std::format("its {} {}", op.kind, op.obstacle);
      } else if (flow.IsInteger(t)) {
        tensors[t].why = from.name + ", for an integer kernel or output";
        if (from.grid == kNone) from.why += "; its quantized copy is " + tensors[t].name;
      } else {
        tensors[t].why = from.name + ", for a float kernel or output";
      }
    }
  }
}

}  // namespace

void PlaceIntegers(Dataflow& flow, const PlacementPolicy& policy) {
  const std::vector<bool> reachable = FindReachable(flow, policy);
  const Wanted wanted = ChooseKernels(flow, reachable, policy);
  MarkIntegers(flow, reachable, wanted, policy);
  if (policy.converts_by_copy) {
    InsertConversions(flow, policy.integer_io);
    ExplainCopies(flow, policy.integer_io);
  } else {
    ExplainRoundingInPlace(flow, wanted);
  }
  ShareGrids(flow);
}

}  // namespace quantplan
