#include "src/passes/op_rules.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace quantplan {
namespace {

struct OpRule {
  std::string_view op;
  Role role;
  SignRule sign;
};

using enum Role;
using enum SignRule;

// clang-format off
constexpr auto kRules = std::to_array<OpRule>({
    {"Abs",               kFloat,   kUnsigned},
    {"Add",               kInteger, kAllParents},
    {"AveragePool",       kInteger, kFirstParent},
    {"Cast",              kFloat,   kFirstParent},
    {"Clip",              kClamp,   kFirstParent},
    {"Concat",            kInteger, kAllParents},
    {"DepthToSpace",      kMove,    kFirstParent},
    {"Exp",               kFloat,   kUnsigned},
    {"Flatten",           kView,    kFirstParent},
    {"Gather",            kMove,    kFirstParent},
    {"GlobalAveragePool", kInteger, kFirstParent},
    {"GlobalMaxPool",     kMove,    kFirstParent},
    {"HardSigmoid",       kFloat,   kUnsigned},
    {"Identity",          kView,    kFirstParent},
    {"LeakyRelu",         kInteger, kFirstParent},
    {"MaxPool",           kMove,    kFirstParent},
    {"Mul",               kInteger, kAllParents},
    {"Pad",               kMove,    kFirstParent},
    {"ReduceMean",        kInteger, kFirstParent},
    {"Relu",              kClamp,   kUnsigned},
    {"Reshape",           kView,    kFirstParent},
    {"Resize",            kMove,    kFirstParent},
    {"Sigmoid",           kInteger, kUnsigned},
    {"Slice",             kMove,    kFirstParent},
    {"Softmax",           kFloat,   kUnsigned},
    {"SpaceToDepth",      kMove,    kFirstParent},
    {"Split",             kMove,    kFirstParent},
    {"Sqrt",              kFloat,   kUnsigned},
    {"Squeeze",           kView,    kFirstParent},
    {"Sum",               kFloat,   kAllParents},
    {"Transpose",         kMove,    kFirstParent},
    {"Unsqueeze",         kView,    kFirstParent},
});
// clang-format on
static_assert(std::ranges::is_sorted(kRules, {}, &OpRule::op));

// The value of an optional scalar input: `absent` if it is left out, NaN if it is not a constant.
float ScalarInput(const Node& node, size_t index, const Model& model, float absent) {
  if (node.Input(index).empty()) return absent;
  const Tensor* value = model.Constant(node.inputs[index]);
  return value && value->size() == 1 ? value->Cast(Type::kFloat).floats()[0] : NAN;
}

OpRule Find(const Node& node, const Model& model) {
  const auto* rule = std::ranges::lower_bound(kRules, node.op, {}, &OpRule::op);
  if (rule == kRules.end() || !node.Is(rule->op)) return {"", kFloat, kSigned};

  // Zero is on every grid, but other padding and interpolated values are not.
  if (node.op == "Pad" && ScalarInput(node, 2, model, 0) != 0) return {"", kFloat, kSigned};
  if (node.op == "Resize" && (node.Get<std::string>("mode", "nearest") != "nearest" ||
                              node.Get("extrapolation_value", 0.0F) != 0)) {
    return {"", kFloat, kSigned};
  }
  if (node.op == "Clip") {
    const float low = ScalarInput(node, 1, model, -INFINITY);
    const float high = ScalarInput(node, 2, model, INFINITY);
    if (!(low <= high && high >= 0)) return {"", kFloat, kSigned};
    if (low >= 0) return {"", kClamp, kUnsigned};
  }
  return *rule;
}

}  // namespace

Role RoleOf(const Node& node, const Model& model) { return Find(node, model).role; }
SignRule SignRuleOf(const Node& node, const Model& model) { return Find(node, model).sign; }

}  // namespace quantplan
