// Before:  x -> CONV_2D -> a -> SQRT -> b -> CONV_2D -> c -> SOFTMAX -> y
// After:   x -> QUANTIZE -> CONV_2D -> DEQUANTIZE -> SQRT -> QUANTIZE -> CONV_2D -> DEQUANTIZE ->
// ...
//
// Layers run on integers. Another operator does if it has an integer kernel, its operands can be
// integers with no detour through float, and its result is wanted as integers: by a layer, or by an
// integer output. So with float outputs, what follows the last layer stays float.
//
// Each grid has one tensor whose rounding stands for all of it. An operator that joins tensors puts
// its result in that place, and takes over the grids of its operands if it is their only use. Any
// other operand is copied by a QUANTIZE, so that its other readers keep their finer grid.
#include <algorithm>
#include <cmath>
#include <format>
#include <ranges>
#include <set>

#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

// A constant beyond this is a mask, beside which everything else would round to zero.
constexpr float kLargestOperand = 5000;

class Placer {
 public:
  Placer(Subgraph& graph, const Options& options) : graph_(graph), options_(options) {}

  Placement Run() && {
    FindObstacles();
    ChooseKernels();
    InsertConversions();
    SeparateJoins();
    NameTensors(graph_);
    return Describe();
  }

 private:
  [[nodiscard]] bool IsFloat(int t) const { return graph_.tensors[t].is_float(); }
  [[nodiscard]] bool IsConstant(int t) const { return graph_.tensors[t].is_constant(); }
  [[nodiscard]] bool IsLayer(const Operator& op) const {
    return LayerFormOf(op, graph_).has_value();
  }

  [[nodiscard]] static std::vector<int> Operands(const Operator& op) {
    std::vector<int> tensors = FindKernel(op.code)->Operands(op);
    for (int& t : tensors) t = op.inputs[t];
    return tensors;
  }

  // Why an operator cannot run on integers, or nothing.
  [[nodiscard]] std::string Obstacle(const Operator& op, const std::set<int>& available) const {
    const Kernel* kernel = FindKernel(op.code);
    if (!kernel || kernel->WidestIn(options_.runtime) == 0) return "has no integer kernel";
    if (IsLayer(op)) return "";
    if (LayerFormOf(op.code)) return "has weights that are not constant";
    if (kernel->delicate && !options_.integer_io) return "spans too wide a range for a grid";
    // LiteRT can hold such a table with a scale for each row.
    if (op.code == Op::GATHER && IsConstant(op.inputs[0]) && options_.runtime == Runtime::kLiteRt)
      return "reads a table";
    for (const int t : Operands(op)) {
      if (!IsFloat(t) || (!IsConstant(t) && !available.contains(t))) return "reads a float tensor";
      const auto is_mask = [](float value) { return !(std::abs(value) <= kLargestOperand); };
      if (IsConstant(t) && std::ranges::any_of(graph_.tensors[t].data.floats(), is_mask))
        return "has a constant too large for a grid";
    }
    return "";
  }

  void FindObstacles() {
    std::set<int> available(graph_.inputs.begin(), graph_.inputs.end());
    for (const Operator& op : graph_.operators) {
      if (IsLayer(op)) available.insert(Operands(op)[0]);
    }
    for (const Operator& op : graph_.operators) {
      if (obstacles_.emplace_back(Obstacle(op, available)).empty())
        available.insert(op.outputs.begin(), op.outputs.end());
    }
  }

  void ChooseKernels() {
    std::set<int> wanted;
    if (options_.integer_io) {
      wanted.insert(graph_.outputs.begin(), graph_.outputs.end());
      std::ranges::copy_if(graph_.inputs, std::inserter(integers_, integers_.end()),
                           [&](int t) { return IsFloat(t); });
    }
    on_integers_.resize(graph_.operators.size());
    for (size_t i = graph_.operators.size(); i-- > 0;) {
      const Operator& op = graph_.operators[i];
      const bool is_wanted =
          std::ranges::any_of(op.outputs, [&](int t) { return wanted.contains(t); });
      on_integers_[i] = obstacles_[i].empty() && (is_wanted || IsLayer(op));
      if (on_integers_[i]) std::ranges::copy(Operands(op), std::inserter(wanted, wanted.end()));
    }
    // What only moves or inspects integers loses nothing by running on them.
    for (size_t i = 0; i < graph_.operators.size(); ++i) {
      const Operator& op = graph_.operators[i];
      if (!obstacles_[i].empty()) continue;
      const GridRule rule = FindKernel(op.code)->rule;
      const bool exact = rule == GridRule::kMoves || rule == GridRule::kReads;
      if (exact && integers_.contains(Operands(op).at(0))) on_integers_[i] = true;
      if (!on_integers_[i]) obstacles_[i] = "leads to no layer or integer output";
      if (on_integers_[i] && rule != GridRule::kReads)
        integers_.insert(op.outputs.begin(), op.outputs.end());
    }
  }

  void Append(Operator op, bool on_integers, std::string obstacle) {
    graph_.operators.push_back(std::move(op));
    on_integers_.push_back(on_integers);
    obstacles_.push_back(std::move(obstacle));
  }

  // Lets `edit` change each operator and append others before it.
  template <typename Edit>
  void Rebuild(Edit edit) {
    std::vector<Operator> operators = std::exchange(graph_.operators, {});
    const std::vector<bool> on_integers = std::exchange(on_integers_, {});
    const Names obstacles = std::exchange(obstacles_, {});
    for (size_t i = 0; i < operators.size(); ++i) {
      edit(operators[i], on_integers[i]);
      Append(std::move(operators[i]), on_integers[i], obstacles[i]);
    }
  }

  void AppendConversion(int from, int to, bool quantizes) {
    Append(MakeOperator(quantizes ? Op::QUANTIZE : Op::DEQUANTIZE, {from}, to), false, "");
    if (quantizes) integers_.insert(to);
  }

  int Converted(int t, bool quantized) {
    const int copy = AddLike(graph_, t, quantized ? "/quantized" : "/float");
    AppendConversion(t, copy, quantized);
    return copy;
  }

  void InsertConversions() {
    // An output keeps its index, since signatures refer to it. Its writer gets a new tensor.
    std::map<int, int> inner;
    for (const int t : graph_.outputs) {
      if (!IsFloat(t) || integers_.contains(t) == options_.integer_io || inner.contains(t))
        continue;
      inner[t] = AddLike(graph_, t, options_.integer_io ? "/float" : "/quantized");
      if (integers_.erase(t) > 0) integers_.insert(inner[t]);
    }
    std::map<int, int> other_form;
    Rebuild([&](Operator& op, bool on_integers) {
      for (std::vector<int>* tensors : {&op.inputs, &op.outputs}) {
        for (int& t : *tensors) t = inner.contains(t) ? inner[t] : t;
      }
      const std::vector<int> operands =
          on_integers ? FindKernel(op.code)->Operands(op) : std::vector<int>{};
      for (int i = 0; i < std::ssize(op.inputs); ++i) {
        int& t = op.inputs[i];
        const bool wants_integers = std::ranges::count(operands, i) > 0;
        if (t == kAbsent || wants_integers == integers_.contains(t)) continue;
        // Each use of a constant has its own grid, which can then follow the operator's width.
        if (IsConstant(t) || !other_form.contains(t)) other_form[t] = Converted(t, wants_integers);
        t = other_form[t];
      }
    });
    for (const auto& [output, t] : inner) AppendConversion(t, output, options_.integer_io);
  }

  [[nodiscard]] GridRule RuleOf(int op) const {
    return op != kAbsent && on_integers_[op] ? FindKernel(graph_.operators[op].code)->rule
                                             : GridRule::kOwn;
  }

  // Whether a tensor's grid serves one reader alone, and could as well be any other.
  [[nodiscard]] bool IsPrivate(int t, const Flow& flow) const {
    for (;;) {
      const auto reads_values = [&](int op) { return graph_.operators[op].code != Op::SHAPE; };
      if (flow.is_output[t] || std::ranges::count_if(flow.readers[t], reads_values) != 1)
        return false;
      if (flow.writer[t] == kAbsent || !on_integers_[flow.writer[t]]) return true;
      const Operator& writer = graph_.operators[flow.writer[t]];
      const Kernel& kernel = *FindKernel(writer.code);
      if (kernel.rule == GridRule::kBlends || !kernel.fixed.name.empty() ||
          writer.outputs.size() > 1)
        return false;
      if (kernel.rule != GridRule::kMoves) return true;
      t = Operands(writer)[0];
    }
  }

  void SeparateJoins() {
    const Flow flow(graph_);
    std::set<int> shared;
    for (int i = 0; i < std::ssize(graph_.operators); ++i) {
      if (RuleOf(i) != GridRule::kJoins) continue;
      for (const int t : Operands(graph_.operators[i])) {
        if (!IsPrivate(t, flow)) shared.insert(t);
      }
    }
    Rebuild([&](Operator& op, bool on_integers) {
      if (!on_integers || FindKernel(op.code)->rule != GridRule::kJoins) return;
      for (const int i : FindKernel(op.code)->Operands(op)) {
        if (shared.contains(op.inputs[i])) op.inputs[i] = Converted(op.inputs[i], true);
      }
    });
  }

  [[nodiscard]] Placement Describe() const {
    Placement placement{on_integers_, obstacles_, std::vector(graph_.tensors.size(), kAbsent),
                        Names(graph_.tensors.size())};
    std::vector<int>& parent = placement.grid_of;
    Names& why = placement.why;
    const auto root = [&](int t) {
      while (parent[t] != t) t = parent[t];
      return t;
    };
    for (const int t : integers_) parent[t] = t;
    for (const int t : graph_.inputs)
      why[t] = options_.integer_io ? "an integer input" : "a float input";
    for (int i = 0; const Operator& op : graph_.operators) {
      const GridRule rule = RuleOf(i);
      for (const int t : op.outputs) {
        why[t] = on_integers_[i]           ? std::format("an integer {} writes it", op.Name())
                 : !obstacles_[i].empty()  ? std::format("its {} {}", op.Name(), obstacles_[i])
                 : op.code == Op::QUANTIZE ? std::format("{}, for an integer kernel or output",
                                                         graph_.tensors[op.inputs[0]].name)
                                           : std::format("{}, for a float kernel or output",
                                                         graph_.tensors[op.inputs[0]].name);
        if (op.code == Op::QUANTIZE && !integers_.contains(op.inputs[0]))
          why[op.inputs[0]] += "; its quantized copy is " + graph_.tensors[t].name;
        if (rule != GridRule::kMoves && rule != GridRule::kBlends) continue;
        parent[t] = root(Operands(op)[0]);
        why[t] =
            std::format("{} keeps the grid of {}", op.Name(), graph_.tensors[Operands(op)[0]].name);
      }
      for (const int t : rule == GridRule::kJoins ? Operands(op) : std::vector<int>{}) {
        parent[root(t)] = op.outputs[0];
        why[t] = std::format("{} needs it on the grid of {}", op.Name(),
                             graph_.tensors[op.outputs[0]].name);
      }
      ++i;
    }
    for (const int t : integers_) parent[t] = root(t);
    return placement;
  }

  Subgraph& graph_;
  const Options& options_;
  Names obstacles_;                // By operator.
  std::vector<bool> on_integers_;  // By operator.
  std::set<int> integers_;         // Tensors.
};

}  // namespace

Placement Place(Subgraph& graph, const Options& options) { return Placer(graph, options).Run(); }

}  // namespace quantplan::tflite
