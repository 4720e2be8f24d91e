#include "src/recover/recover.h"

#include <algorithm>
#include <cmath>

#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// Aims a little inside each rule, since rounding again changes the sums.
constexpr double kOvershoot = 1.01;

// The largest share of a limit that one channel takes in any layer that reads it, and that rule.
std::pair<double, const char*> Load(const AnalyzedModel& analyzed, const Target& target,
                                    const Plan& plan, int w, const RoundedWeights& rounded,
                                    int64_t channel) {
  const Weight& weight = analyzed.structure.weights[w];
  const int64_t length = weight.elements() / weight.channels();
  double magnitudes = 0;
  for (const int16_t code : std::span(rounded.codes).subspan(channel * length, length))
    magnitudes += std::abs(code);
  std::pair load(0.0, "");
  const auto note = [&](double share, const char* rule) {
    if (share > load.first) load = {share, rule};
  };
  for (const int l : weight.layers) {
    const Layer& layer = analyzed.structure.layers[l];
    const GridPlan& input = plan.grids[layer.input_grid];
    if (input.is_float()) continue;
    const double unit = static_cast<double>(input.quantizer.scale) * rounded.scales[channel];
    double bias = 0;
    if (layer.bias_in_accumulator && target.bias == Target::Bias::kAccumulator) {
      const double change = rounded.bias_change.empty() ? 0 : rounded.bias_change[channel];
      bias =
          std::abs(analyzed.model.constants.at(layer.bias).floats()[channel] + change) / unit + 1;
    }
    note(bias / std::exp2(target.BiasBits(input.format.bits) - 1), "bias");
    if (const int bits = target.AccumulatorBits(plan.weights[w].format.bits, input.format.bits);
        bits > 0) {
      note((bias + (std::exp2(input.format.bits) - 1) * magnitudes) / std::exp2(bits - 1),
           "accumulator");
    }
    if (target.most_weight_sum > 0)
      note(magnitudes / static_cast<double>(target.most_weight_sum), "weight_sum");
    if (layer.output_grid != kNone && !plan.grids[layer.output_grid].is_float()) {
      note(target.least_multiplier * plan.grids[layer.output_grid].quantizer.scale / unit,
           "multiplier");
    }
  }
  return load;
}

}  // namespace

std::vector<float> CorrectedBias(const Model& model, const Layer& layer,
                                 const RoundedWeights& rounded) {
  if (layer.bias.empty()) return {};
  const std::span<float> exact = model.constants.at(layer.bias).floats();
  std::vector<float> bias(exact.begin(), exact.end());
  if (!rounded.bias_change.empty()) AddTo(bias, rounded.bias_change);
  return bias;
}

std::vector<RuleLoad> Legalize(const AnalyzedModel& analyzed, const Target& target,
                               const Plan& plan, int w, RoundedWeights& rounded) {
  const Weight& weight = analyzed.structure.weights[w];
  const WeightPlan& planned = plan.weights[w];
  // Blocks are scaled before they are summed, so no integer accumulator holds a channel.
  if (rounded.blocks.size > 0 || weight.layers.empty()) return {};
  const RoundingOptions options = RoundingFor(target, weight, planned.format);
  Matrix exact;
  const auto coarsen = [&](int64_t channel, float scale) {
    if (exact.values.empty())
      exact = ChannelRows(analyzed.model.constants.at(weight.name), weight.axis);
    const Quantizer quantizer{options.integers, options.Legal(scale)};
    const int64_t first = options.per_channel ? channel : 0;
    for (int64_t c = first; c < (options.per_channel ? channel + 1 : exact.rows); ++c) {
      rounded.scales[c] = quantizer.scale;
      std::ranges::transform(exact.Row(c), &rounded.codes[c * exact.columns],
                             [&](float value) { return quantizer.Quantize(value); });
      if (!rounded.bias_change.empty()) rounded.bias_change[c] = 0;
    }
  };
  std::map<std::string, std::set<int64_t>> raised;
  for (int64_t c = 0; c < weight.channels(); ++c) {
    const float least = planned.scales[options.per_channel ? c : 0];
    if (planned.stretch > 1 && rounded.scales[c] < least) coarsen(c, least);
    while (true) {
      const auto [load, rule] = Load(analyzed, target, plan, w, rounded, c);
      if (load < 1 / kOvershoot) break;
      coarsen(c, static_cast<float>(rounded.scales[c] * load * kOvershoot * kOvershoot));
      raised[rule].insert(c);
    }
  }
  std::vector<RuleLoad> loads;
  for (const auto& [rule, channels] : raised) {
    double squares = 0;
    for (const int64_t c : channels) squares += std::pow(rounded.scales[c], 2);
    loads.push_back({rule, options.per_channel ? std::ssize(channels) : weight.channels(),
                     options.per_channel ? squares / Dot(rounded.scales, rounded.scales) : 1});
  }
  return loads;
}

Candidate RoundWeights(const AnalyzedModel& analyzed, const Measurement& measurement,
                       const Setting& setting, Plan plan) {
  std::vector<RoundedWeights> rounded(plan.weights.size());
  setting.workers.For(static_cast<int>(rounded.size()), [&](int w) {
    WeightPlan& planned = plan.weights[w];
    if (planned.is_float()) return;
    rounded[w] = measurement.rounded[w].at(planned.format.name).Restored();
    if (!planned.edited) {
      planned.raised = Legalize(analyzed, setting.target, plan, w, rounded[w]);
      return;
    }
    const Weight& weight = analyzed.structure.weights[w];
    std::vector<float> scales = planned.scales;
    scales.resize(rounded[w].scales.size(), scales[0]);
    rounded[w] = planned.format.codec->encode(
        ChannelRows(analyzed.model.constants.at(weight.name), weight.axis), scales,
        RoundingFor(setting.target, weight, planned.format));
    planned.method = RoundingMethod::kNearest;
  });
  return {std::move(plan), std::move(rounded)};
}

void SettleScales(const AnalyzedModel& analyzed, const Target& target, Candidate& candidate) {
  auto& [plan, rounded] = candidate;
  for (size_t w = 0; w < rounded.size(); ++w) {
    std::vector<float>& scales = plan.weights[w].scales;
    std::copy_n(rounded[w].scales.begin(), scales.size(), scales.begin());
  }
  for (const Layer& layer : analyzed.structure.layers) {
    if (layer.bias.empty()) continue;
    const float largest =
        LargestMagnitude(CorrectedBias(analyzed.model, layer, rounded[layer.weight]));
    plan.biases[layer.bias] = PlanBias(layer, plan, target, largest);
  }
}

}  // namespace quantplan
