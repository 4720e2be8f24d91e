// Visits the nodes in reverse topological order. By then a node's outputs have their gradients, and
// its rule passes them on to its inputs. A tensor with several readers gets their sum.
#include "src/passes/adjoint.h"

#include <algorithm>
#include <ranges>

#include "src/passes/adjoint_rules.h"

namespace quantplan {
namespace {

using adjoint::Value;

const adjoint::Rule* FindRule(const Node& node) {
  static const adjoint::Rules kRules = [] {
    adjoint::Rules rules = adjoint::ElementwiseRules();
    rules.merge(adjoint::LayoutRules());
    rules.merge(adjoint::LinearRules());
    rules.merge(adjoint::ReductionRules());
    return rules;
  }();
  const auto rule = kRules.find(node.op);
  return rule != kRules.end() && node.domain.empty() ? &rule->second : nullptr;
}

// The tensors whose values change with those wanted. Shapes and indices do not, to first order.
std::set<std::string> Affected(const Model& model, const Trace& trace, const Names& wanted) {
  std::set<std::string> affected(wanted.begin(), wanted.end());
  for (const Node& node : model.graph.Downstream(wanted)) {
    if (std::ranges::none_of(node.Reads(), [&](const auto& t) { return affected.contains(t); }))
      continue;
    for (const std::string& output : node.outputs) {
      if (output.empty()) continue;
      const Type type = trace.at(output).type;
      if (type == Type::kUndefined || NameOf(type).starts_with("float")) affected.insert(output);
    }
  }
  return affected;
}

class Backward {
 public:
  Backward(const Model& model, const Trace& trace, const Names& wanted)
      : tape_{model, trace}, affected_(Affected(model, trace, wanted)) {}

  void Seed(const std::string& tensor) {
    const std::string& input = result_.cotangents[tensor] = tape_.fresh("adjoint/seed");
    Accumulate(tensor, {&tape_, input});
  }

  void Visit(const Node& node) {
    adjoint::Site site{tape_, node, 0, {}};
    std::string obstacle;
    bool reached = false;
    for (const std::string& output : node.outputs) {
      site.output_gradients.push_back(gradients_.contains(output) ? gradients_[output] : Value{});
      if (blocked_.contains(output)) obstacle = blocked_[output];
      reached |= gradients_.contains(output) || blocked_.contains(output);
    }
    if (!reached) return;
    const adjoint::Rule* rule = FindRule(node);
    const bool only_first = std::ranges::all_of(site.output_gradients | std::views::drop(1),
                                                &std::string::empty, &Value::name);
    const bool covered = rule && obstacle.empty() && (only_first || node.op == "Split");
    Names reads = node.inputs;
    reads.insert(reads.end(), node.captures.begin(), node.captures.end());
    for (site.index = 0; site.index < reads.size(); ++site.index) {
      const std::string& input = reads[site.index];
      if (!affected_.contains(input)) continue;
      const bool is_float = tape_.trace.at(input).type == Type::kFloat;
      if (const auto gradient = covered && is_float ? (*rule)(site) : std::nullopt) {
        Accumulate(input, *gradient);
      } else {
        blocked_.emplace(input, obstacle.empty() ? node.op : obstacle);
      }
    }
  }

  Adjoint Finish(const Names& wanted) && {
    std::set<std::string> outputs;
    for (const std::string& tensor : wanted) {
      if (blocked_.contains(tensor)) {
        result_.blocked[tensor] = blocked_[tensor];
      } else if (gradients_.contains(tensor)) {
        outputs.insert(result_.gradients[tensor] = gradients_[tensor].name);
      }
    }
    Model whole{.graph = Graph(std::move(tape_.nodes)),
                .constants = tape_.model.constants,
                .opsets = tape_.model.opsets};
    whole.constants.merge(tape_.constants);
    // With every shape declared, the runtime can choose its blocked convolution kernels.
    for (const auto& [name, info] : tape_.trace)
      whole.inputs.push_back({name, info.type, info.shape});
    for (const auto& [seed, input] : result_.cotangents) {
      whole.inputs.push_back({input, Type::kFloat, tape_.trace.at(seed).shape});
    }
    result_.model = Extract(whole, {}, {outputs.begin(), outputs.end()});
    return std::move(result_);
  }

 private:
  void Accumulate(const std::string& tensor, const Value& gradient) {
    const auto [sum, is_first] = gradients_.emplace(tensor, gradient);
    if (!is_first) sum->second = sum->second + gradient;
  }

  adjoint::Tape tape_;
  std::set<std::string> affected_;
  std::map<std::string, Value> gradients_;
  std::map<std::string, std::string> blocked_;
  Adjoint result_;
};

}  // namespace

Adjoint BuildAdjoint(const Model& model, const Trace& trace, const Names& seeds,
                     const Names& wanted) {
  Backward backward(model, trace, wanted);
  for (const std::string& seed : seeds) backward.Seed(seed);
  for (const Node& node : model.graph.nodes() | std::views::reverse) backward.Visit(node);
  return std::move(backward).Finish(wanted);
}

}  // namespace quantplan
