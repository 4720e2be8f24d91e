#include "src/plan/left_in_float.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "src/base/text.h"

namespace quantplan {
namespace {

// Smaller constants are a norm's factors and the like, which every model keeps.
constexpr int64_t kLeastFloatBytes = 1024;
// What stays float then takes as much of the file as all the rest does at 8 bits.
constexpr double kMuchInFloat = 0.2;
constexpr size_t kReasonsNamed = 3;

std::string WhyWeightIsFloat(const WeightPlan& weight) {
  if (weight.reason == Reason::kRaised) return "raised to meet the accuracy limit";
  return weight.rule.empty() ? "chosen so by the plan" : "float because " + weight.rule;
}

}  // namespace

std::map<std::string, int64_t> FindFloatConstants(const Model& model, const Structure& structure) {
  std::set<std::string> counted;
  for (const Weight& weight : structure.weights) counted.insert(weight.name);
  for (const Layer& layer : structure.layers) counted.insert(layer.bias);
  std::map<std::string, std::string> step_ops;
  for (const Step& step : structure.steps) {
    for (const std::string& node : step.nodes) step_ops[node] = step.ops[0];
  }

  std::map<std::string, int64_t> bytes;
  for (const Node& node : model.graph.nodes()) {
    const std::string& op = step_ops.contains(node.name) ? step_ops.at(node.name) : node.op;
    std::string reason = std::format("read by {}, whose constants cannot be quantized", op);
    if (node.domain == kBlockedLayoutDomain)
      reason = std::format("out of reach, as {}", kBlockedLayoutAdvice);
    const auto add = [&](int64_t size) {
      if (size >= kLeastFloatBytes) bytes[reason] += size;
    };
    for (const std::string& tensor : node.Reads()) {
      const Tensor* values = model.Constant(tensor);
      if (values && values->type() == Type::kFloat && counted.insert(tensor).second)
        add(values->byte_size());
    }
    // Trees and the other classical models keep their parameters in attributes.
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* values = std::get_if<std::vector<float>>(&attribute))
        add(std::ssize(*values) * kFloatBits / 8);
    }
  }
  return bytes;
}

std::optional<std::string> WarnOfFloatConstants(const Profile& profile, const Plan& plan) {
  if (profile.structure.is_gguf()) return std::nullopt;
  std::map<std::string, int64_t> by_reason = profile.float_constants;
  double others = 0;
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const int64_t bytes = profile.structure.weights[w].elements() * kFloatBits / 8;
    // What the user pinned is no surprise.
    if (plan.weights[w].is_float() && plan.weights[w].reason != Reason::kPinned) {
      by_reason[WhyWeightIsFloat(plan.weights[w])] += bytes;
    } else {
      others += static_cast<double>(bytes);
    }
  }
  std::vector<std::pair<double, std::string>> largest_first;
  double in_float = 0;
  for (const auto& [reason, bytes] : by_reason) {
    in_float += largest_first.emplace_back(bytes, reason).first;
  }
  const double all = in_float + others;
  if (in_float < kMuchInFloat * all) return std::nullopt;

  std::ranges::sort(largest_first, std::greater{});
  Names reasons;
  for (const auto& [bytes, reason] : largest_first | std::views::take(kReasonsNamed))
    reasons.push_back(std::format("{:.0f}% are {}", 100 * bytes / all, reason));
  return std::format("{:.0f}% of the model's parameters stay float: {}.", 100 * in_float / all,
                     Join(reasons, "; "));
}

}  // namespace quantplan
