#include "src/plan/plan.h"

#include <algorithm>

namespace quantplan {

bool Plan::HasRaisedTensors() const {
  const auto raised = [](const TensorPlan& tensor) { return tensor.reason == Reason::kRaised; };
  return std::ranges::any_of(weights, raised) || std::ranges::any_of(grids, raised);
}

const TensorPlan& Plan::operator[](TensorId id) const {
  if (id.is_weight()) return weights[id.index];
  return grids[id.index];
}

Allocation Plan::allocation() const {
  Allocation formats;
  for (int w = 0; const WeightPlan& weight : weights)
    formats[{TensorId::kWeight, w++}] = weight.format;
  for (int g = 0; const GridPlan& grid : grids) formats[{TensorId::kGrid, g++}] = grid.format;
  return formats;
}

double Plan::MeanAdcBits() const {
  double bits = 0, conversions = 0;
  for (const ConverterPlan& converter : converters) {
    bits += static_cast<double>(converter.conversions * converter.bits);
    conversions += static_cast<double>(converter.conversions);
  }
  return conversions > 0 ? bits / conversions : 0;
}

// A raised channel's scale goes as 1 / limit, and its error as the square of that.
std::vector<RulePrice> BindingRules(const Structure& structure, const Plan& plan) {
  std::vector<RulePrice> rules = plan.rules;
  for (size_t w = 0; const WeightPlan& weight : plan.weights) {
    for (const RuleLoad& load : weight.raised) {
      const std::string& layer = structure.layers[structure.weights[w].layers[0]].name;
      if (std::ranges::any_of(
              rules, [&](const RulePrice& r) { return r.rule == load.rule && r.layer == layer; }))
        continue;
      rules.push_back(
          {load.rule, layer, -2 * load.share * weight.error / std::max(plan.error(), 1e-300)});
    }
    ++w;
  }
  return rules;
}

BiasPlan PlanBias(const Layer& layer, const Plan& plan, const Target& target, float largest) {
  const GridPlan& input = plan.grids[layer.input_grid];
  const WeightPlan& weight = plan.weights[layer.weight];
  if (target.bias == Target::Bias::kFloat || input.is_float() || weight.is_float()) return {};
  if (target.bias == Target::Bias::kOwnScale) {
    const float scale =
        std::max(Quantizer::Symmetric({std::min(target.bias_bits, 24)}, -largest, largest).scale,
                 static_cast<float>(target.least_scale));
    return {target.bias_bits, true, target.power_of_two_weights ? PowerOfTwoAbove(scale) : scale};
  }
  if (!layer.bias_in_accumulator || weight.format.block_size > 0) return {};
  return {target.BiasBits(input.format.bits) > 32 ? 64 : 32, true};
}

std::vector<float> BiasScales(const Layer& layer, const Plan& plan) {
  const auto bias = plan.biases.find(layer.bias);
  if (bias == plan.biases.end() || !bias->second.is_integer) return {};
  if (bias->second.own_scale > 0) return {bias->second.own_scale};
  const GridPlan& input = plan.grids[layer.input_grid];
  std::vector<float> scales = plan.weights[layer.weight].scales;
  for (float& scale : scales) scale *= input.quantizer.scale;
  return scales;
}

}  // namespace quantplan
