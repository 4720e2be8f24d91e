// Before:  x -> Conv -> a -> Sqrt -> b -> Conv -> y
// After:   x -> quantize -> Conv -> dequantize -> Sqrt -> quantize -> Conv -> dequantize -> y
//
// An operator that joins tensors takes over the grids of its operands if it is their only use. Any
// other operand is copied, so that its other readers keep their finer grid.
#include <algorithm>
#include <set>
#include <utility>

#include "src/passes/dataflow.h"

namespace quantplan {
namespace {

class ConversionInserter {
 public:
  explicit ConversionInserter(Dataflow& flow) : flow_(flow) {}

  void ConvertTypes(bool integer_io) {
    const std::map<int, int> inner = DetachOutputs(integer_io);
    std::map<int, int> other_form;
    for (Operation& op : std::exchange(flow_.operators, {})) {
      for (std::vector<int>* tensors : {&op.inputs, &op.outputs}) {
        for (int& t : *tensors) {
          if (inner.contains(t)) t = inner.at(t);
        }
      }
      for (int i = 0; i < std::ssize(op.inputs); ++i) {
        int& t = op.inputs[i];
        const bool wants_integers = op.on_integers && std::ranges::count(op.operands, i) > 0;
        if (t == kNone || wants_integers == flow_.IsInteger(t)) continue;
        // Each use of a constant has its own grid, which can then follow the operator's width.
        if (flow_.tensors[t].is_constant || !other_form.contains(t))
          other_form[t] = Converted(t, wants_integers);
        t = other_form[t];
      }
      flow_.operators.push_back(std::move(op));
    }
    for (const auto& [output, t] : inner) AppendConversion(t, output);
  }

  void SeparateJoins() {
    const auto joins = [](const Operation& op) {
      return op.on_integers && op.rule == GridRule::kJoins;
    };
    const std::vector<Operation> operators = std::exchange(flow_.operators, {});
    writer_.resize(flow_.tensors.size());
    uses_.resize(flow_.tensors.size());
    for (const Operation& op : operators) {
      for (const int t : op.outputs) writer_[t] = &op;
      for (const int t : op.inputs) {
        if (t != kNone && !op.reads_only_shape) ++uses_[t];
      }
    }
    for (const int t : flow_.outputs) ++uses_[t];
    for (Operation op : operators) {
      for (const int i : op.operands) {
        if (joins(op) && !IsPrivate(op.inputs[i])) op.inputs[i] = Converted(op.inputs[i], true);
      }
      flow_.operators.push_back(std::move(op));
    }
  }

 private:
  using Operation = Dataflow::Operation;

  int AddCopy(int t, bool is_integer) {
    const int copy = static_cast<int>(flow_.tensors.size());
    flow_.tensors.push_back({.name = flow_.tensors[t].name + (is_integer ? "/quantized" : "/float"),
                             .copy_of = t,
                             .grid = is_integer ? copy : kNone});
    return copy;
  }

  void AppendConversion(int from, int to) {
    flow_.operators.push_back({.inputs = {from}, .outputs = {to}});
  }

  int Converted(int t, bool to_integers) {
    const int copy = AddCopy(t, to_integers);
    AppendConversion(t, copy);
    return copy;
  }

  // An output of the wrong type keeps its index, since signatures refer to it. Its writer gets a
  // new tensor, which this returns for each.
  std::map<int, int> DetachOutputs(bool integer_io) {
    std::map<int, int> inner;
    for (const int t : flow_.outputs) {
      if (!flow_.tensors[t].is_float || flow_.IsInteger(t) == integer_io) continue;
      inner[t] = AddCopy(t, !integer_io);
      flow_.tensors[t].grid = integer_io ? t : kNone;
    }
    return inner;
  }

  // Whether a tensor's grid serves one reader alone, and could as well be any other.
  [[nodiscard]] bool IsPrivate(int t) const {
    if (uses_[t] != 1) return false;
    const Operation* writer = writer_[t];
    if (!writer || !writer->on_integers) return true;
    if (writer->rule == GridRule::kBlends || writer->has_fixed_grid || writer->outputs.size() > 1)
      return false;
    return writer->rule != GridRule::kMoves || IsPrivate(writer->OperandTensors()[0]);
  }

  Dataflow& flow_;
  std::vector<const Operation*> writer_;  // By tensor.
  std::vector<int> uses_;
};

}  // namespace

void InsertConversions(Dataflow& flow, bool integer_io) {
  ConversionInserter inserter(flow);
  inserter.ConvertTypes(integer_io);
  inserter.SeparateJoins();
}

}  // namespace quantplan
