// Which branch each element of a tensor comes from. The nodes that join and move the branches are
// run once more, on tensors that hold each branch's number in place of its values.
#include <algorithm>
#include <cmath>
#include <format>

#include "src/measure/outputs.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

// Which elements of a constant factor are large, if it has a few values that are far apart. One
// product then turns a row of shares into pixels and scores, and joins two branches as a Concat
// does.
std::optional<Tensor> LargeFactors(const Node& node, const Model& model) {
  constexpr size_t kMostValues = 8;  // More are learned, as a norm's factors are.
  constexpr float kLeastRatio = 16;  // A detector's strides are closer than this.
  if (!node.Is("Mul")) return std::nullopt;
  const Tensor* factors = model.Constant(node.Input(1));
  if (!factors) factors = model.Constant(node.Input(0));
  if (!factors || factors->type() != Type::kFloat) return std::nullopt;
  std::set<float> sizes;
  for (const float factor : factors->floats()) {
    if (std::isnormal(factor)) sizes.insert(std::abs(factor));
    if (sizes.size() > kMostValues) return std::nullopt;
  }
  if (sizes.empty() || *sizes.rbegin() < kLeastRatio * *sizes.begin()) return std::nullopt;
  const float middle = std::sqrt(*sizes.begin()) * std::sqrt(*sizes.rbegin());
  Tensor large(Type::kBool, factors->shape());
  std::ranges::transform(factors->floats(), large.As<bool>().begin(),
                         [&](float factor) { return std::abs(factor) > middle; });
  return large;
}

class BranchTracer {
 public:
  BranchTracer(const Model& model, const Trace& trace)
      : model_(model), trace_(trace), numbered_(model), fresh_(model), nodes_(model.graph.nodes()) {
    for (const auto& [name, values] : model.constants) fixed_.insert(name);
    fixed_.insert("");
    const auto is_fixed = [&](const std::string& tensor) { return fixed_.contains(tensor); };
    for (const Node& node : model.graph.nodes()) {
      const bool reads_fixed = std::ranges::all_of(node.Reads(), is_fixed);
      if (node.Is("Shape") || (reads_fixed && !node.IsRandom()))
        fixed_.insert(node.outputs.begin(), node.outputs.end());
      const std::vector<size_t> data = DataInputs(node);
      const bool reads_joined = data.size() == 1 && joined_.contains(node.inputs[data[0]]);
      const bool joins = data.size() > 1 || (!data.empty() && LargeFactors(node, model));
      if (joins || reads_joined) joined_.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  [[nodiscard]] bool IsJoined(const std::string& tensor) const { return joined_.contains(tensor); }
  // By their numbers, which count from 1. Padding is 0.
  [[nodiscard]] const Names& branches() const { return branches_; }

  Tensor Run(const std::string& tensor) {
    const std::string result = Number(tensor);
    numbered_.graph = Graph(std::move(nodes_));
    // Only the shapes of the model's own tensors are read, so zeros will do for them.
    std::map<std::string, Type> given;
    for (const auto& [name, info] : trace_) {
      if (!fixed_.contains(name)) given[name] = info.type;
    }
    Model part = Extract(numbered_, given, {result});
    Tensors feed;
    for (Port& input : part.inputs) {
      input.shape = trace_.at(input.name).shape;
      feed[input.name] = Tensor(input.type, *input.shape);
    }
    return Session(part, Session::Rewrites::kNone).Run(feed).at(result);
  }

 private:
  // Whether each element of the result is one of the same place, scaled or bounded.
  static bool KeepsPlaces(const Node& node) {
    static const std::set<std::string> kOps = {"Add", "Cast", "Clip", "Div", "Mul", "Sub"};
    return kOps.contains(node.op);
  }

  // The inputs whose elements a node places in its result. None if it computes new values, or if
  // the places depend on the data. Rows that are gathered by the data all count as the first, which
  // keeps their columns apart.
  [[nodiscard]] std::vector<size_t> DataInputs(const Node& node) const {
    if (node.Is("Gather") || node.Is("GatherElements") || node.Is("GatherND")) return {0};
    const Role role = RoleOf(node, model_);
    const bool moves = role == Role::kView || (role == Role::kMove && !node.op.ends_with("Pool"));
    const bool joins = node.Is("Concat") || node.Is("ScatterND");
    if (!moves && !joins && !KeepsPlaces(node)) return {};
    std::vector<size_t> data;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_fixed = fixed_.contains(node.inputs[i]);
      bool is_data = i == 0 || node.Is("Concat") || (node.Is("ScatterND") && i == 2);
      if (KeepsPlaces(node)) is_data = !is_fixed;
      if (!is_data && !is_fixed) return {};
      if (is_data) data.push_back(i);
    }
    if (!KeepsPlaces(node)) return data;
    const bool keeps_shape = data.size() == 1 && trace_.at(node.inputs[data[0]]).shape ==
                                                     trace_.at(node.outputs[0]).shape;
    return keeps_shape ? data : std::vector<size_t>{};
  }

  std::string AddConstant(const Tensor& values) {
    return numbered_.constants.emplace(fresh_("branch"), values).first->first;
  }

  // The tensor of numbers that stands for this one. One that is reached by two paths is two
  // branches, as each path may scale it in its own way.
  std::string Number(const std::string& tensor) {
    constexpr size_t kMostBranches = 256;  // Updates in place can double the paths at each step.
    if (!IsJoined(tensor) || branches_.size() >= kMostBranches) {
      branches_.push_back(tensor);
      const Tensor numbers(Type::kFloat, trace_.at(tensor).shape);
      std::ranges::fill(numbers.floats(), static_cast<float>(branches_.size()));
      return AddConstant(numbers);
    }
    Node node = *model_.graph.Producer(tensor);
    const std::vector<size_t> data = DataInputs(node);
    if (const std::optional<Tensor> large = LargeFactors(node, model_)) {
      const std::string operand = node.inputs[data[0]];
      node.op = "Where";
      node.inputs = {AddConstant(*large), Number(operand), Number(operand)};
    } else if (KeepsPlaces(node)) {
      return Number(node.inputs[data[0]]);
    } else {
      for (const size_t i : data) node.inputs[i] = Number(node.inputs[i]);
    }
    const auto position = std::ranges::find(node.outputs, tensor) - node.outputs.begin();
    for (std::string& output : node.outputs) output = fresh_("branches");
    node.name.clear();
    node.attributes.erase("reduction");
    nodes_.push_back(node);
    return node.outputs[position];
  }

  const Model& model_;
  const Trace& trace_;
  Model numbered_;
  NameSource fresh_;
  std::vector<Node> nodes_;
  std::set<std::string> fixed_;   // By constants and shapes alone.
  std::set<std::string> joined_;  // From several branches.
  Names branches_;
};

}  // namespace

std::vector<OutputPart> PartsOf(const std::string& tensor, const Model& model, const Trace& trace) {
  BranchTracer tracer(model, trace);
  if (!tracer.IsJoined(tensor)) return {{tensor, tensor}};
  const Tensor branches = tracer.Run(tensor);
  std::vector<OutputPart> parts;
  std::map<std::string, int> uses;
  for (const float branch : std::set(branches.floats().begin(), branches.floats().end())) {
    std::string name = tensor + ":";
    name += branch > 0 ? tracer.branches()[static_cast<size_t>(branch) - 1] : "padding";
    if (const int use = ++uses[name]; use > 1) name += std::format(" ({})", use);
    parts.push_back({name, tensor, branches, branch});
  }
  if (parts.size() < 2) return {{tensor, tensor}};  // The other branches are empty, or cut off.
  return parts;
}

}  // namespace quantplan
