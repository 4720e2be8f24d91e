#include "src/measure/masks.h"

#include <algorithm>

#include "src/passes/fold.h"

namespace quantplan {
namespace {

constexpr int kMaskRuns = 32;
// The mildest masks in use are -100, and the logarithm of the least float. A positive value must be
// larger, or it might be a position in pixels.
constexpr float kMildestNegative = -100;
constexpr float kMildestPositive = 1e4;

// A tensor that may be a mask, where it meets a learned one.
struct MaskOperand {
  std::string tensor;
  bool is_added = false;  // Or else its values take the place of others.
  float sign = 1;
  bool is_learned = false;  // As a fill of "the least logit, less 1e6" is.
};

// The tensors from which this one follows without another layer, with itself.
std::set<std::string> AfterLastLayers(const std::string& tensor, const Model& model,
                                      const Dependence& dependence) {
  std::set<std::string> tensors = {tensor};
  for (const Node& node : model.graph.Upstream({tensor}, dependence.weighted))
    tensors.insert(node.inputs.begin(), node.inputs.end());
  return tensors;
}

std::vector<MaskOperand> FindMaskOperands(const std::string& tensor, const Model& model,
                                          const Trace& trace, const Dependence& dependence) {
  static const std::set<std::string> kAdding = {"Add", "Sub", "Sum"};
  static const std::set<std::string> kReplacing = {"Min", "Pad", "ScatterElements", "ScatterND",
                                                   "Where"};
  std::vector<MaskOperand> operands;
  for (const Node& node : model.graph.Upstream({tensor}, dependence.weighted)) {
    const bool adds = kAdding.contains(node.op);
    if (!(adds || kReplacing.contains(node.op)) || !dependence.learned.contains(node.outputs[0]))
      continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& input = node.inputs[i];
      const bool is_learned = dependence.learned.contains(input);
      if (input.empty() || (is_learned && !node.Is("Where"))) continue;
      if (trace.at(input).type != Type::kFloat) continue;
      operands.push_back({input, adds, node.Is("Sub") && i == 1 ? -1.0F : 1.0F, is_learned});
    }
  }
  // An optimiser makes a Gemm of a product and the mask that is added to it.
  for (const std::string& result : AfterLastLayers(tensor, model, dependence)) {
    const Node* layer = model.graph.Producer(result);
    if (!layer || !layer->Is("Gemm") || layer->Input(2).empty()) continue;
    if (!dependence.learned.contains(layer->inputs[2]))
      operands.push_back({layer->inputs[2], true});
  }
  return operands;
}

// The mildest of an operand's mask values, if it is a mask. One that is added holds nothing but
// those and zeros, unlike a bias or a mean.
std::optional<float> MaskValue(const MaskOperand& operand, const std::vector<Tensors>& runs) {
  std::optional<float> mildest;
  bool has_zeros = false;
  for (const Tensors& run : runs) {
    for (const float stored : run.at(operand.tensor).floats()) {
      const float value = operand.sign * stored;
      const bool is_mask = value <= kMildestNegative || value >= kMildestPositive;
      has_zeros |= value == 0;
      if (operand.is_learned && !IsMaskValue(value)) return std::nullopt;
      if (!is_mask && value != 0 && operand.is_added) return std::nullopt;
      if (is_mask && (!mildest || std::abs(value) < std::abs(*mildest))) mildest = value;
    }
  }
  if (operand.is_added && !has_zeros) return std::nullopt;
  return mildest;
}

// The mildest mask in the bias of a last layer, where a converter has folded it.
std::optional<float> MaskInBias(const std::string& tensor, const AnalyzedModel& analyzed,
                                const Dependence& dependence) {
  const std::set<std::string> read = AfterLastLayers(tensor, analyzed.model, dependence);
  std::optional<float> mildest;
  for (const Layer& layer : analyzed.structure.layers) {
    if (layer.bias.empty() || !read.contains(layer.product)) continue;
    const std::span<const float> bias = analyzed.model.constants.at(layer.bias).floats();
    if (std::ranges::all_of(bias, IsMaskValue)) continue;  // That is an offset.
    for (const float value : bias) {
      if (IsMaskValue(value)) mildest = std::max(mildest.value_or(value), value);
    }
  }
  return mildest;
}

// Where masks end and real values begin. It leaves room for a sum with a real value, and for a
// large mask also for division by a temperature.
float EdgeOf(float mask) {
  const float size = std::min(std::abs(mask), std::numeric_limits<float>::max());
  return std::copysign(std::min(size / 2, 10 * std::sqrt(size)), mask);
}

}  // namespace

Unmasked FindMasks(const std::string& tensor, const AnalyzedModel& analyzed,
                   const Dependence& dependence, const Samples& samples) {
  const Model& model = analyzed.model;
  const std::vector<MaskOperand> operands =
      FindMaskOperands(tensor, model, analyzed.trace, dependence);
  std::set<std::string> computed;
  Tensors constants;
  for (const MaskOperand& operand : operands) {
    if (model.graph.Producer(operand.tensor)) computed.insert(operand.tensor);
    if (const Tensor* values = model.Constant(operand.tensor)) constants[operand.tensor] = *values;
  }
  std::optional<Session> session;
  if (!computed.empty()) session.emplace(Extract(model, {}, {computed.begin(), computed.end()}));
  // Most models have only a last bias here, for which no sample need be read.
  const bool needs_samples = std::ranges::any_of(
      operands, [&](const MaskOperand& operand) { return !constants.contains(operand.tensor); });
  std::vector<Tensors> runs(needs_samples ? std::min(samples.size(), kMaskRuns) : 1, constants);
  for (int i = 0; needs_samples && i < std::ssize(runs); ++i) {
    runs[i].merge(samples[i]);
    if (session) runs[i].merge(session->Run(runs[i]));
  }

  Unmasked unmasked;
  if (const auto mask = MaskInBias(tensor, analyzed, dependence)) unmasked.low = EdgeOf(*mask);
  for (const MaskOperand& operand : operands) {
    const std::optional<float> mask = MaskValue(operand, runs);
    if (mask && *mask < 0) unmasked.low = std::max(unmasked.low, EdgeOf(*mask));
    if (mask && *mask > 0) unmasked.high = std::min(unmasked.high, EdgeOf(*mask));
  }
  return unmasked;
}

}  // namespace quantplan
