#include "src/recover/recover.h"

#include <algorithm>
#include <cmath>

#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// Aims a little inside each rule, since rounding again changes the sums.
constexpr double kOvershoot = 1.01;

// The largest share of a limit that one channel takes in any layer that reads it.
double Load(const Subject& subject, const Target& target, const Plan& plan, int w,
            const RoundedWeights& rounded, int64_t channel) {
  const Weight& weight = subject.structure.weights[w];
  const int64_t length = weight.elements() / weight.channels();
  double magnitudes = 0;
  for (const int16_t code : std::span(rounded.codes).subspan(channel * length, length))
    magnitudes += std::abs(code);
  double load = 0;
  for (const int l : weight.layers) {
    const Layer& layer = subject.structure.layers[l];
    const GridPlan& input = plan.grids[layer.input_grid];
    if (input.is_float()) continue;
    double bias = 0;
    if (layer.bias_in_accumulator) {
      const double change = rounded.bias_change.empty() ? 0 : rounded.bias_change[channel];
      const double value = subject.model.constants.at(layer.bias).floats()[channel] + change;
      bias = std::abs(value) / input.quantizer.scale / rounded.scales[channel] + 1;
    }
    load = std::max(load, bias / std::exp2(target.bias_bits - 1));
    if (std::max(input.bits, plan.weights[w].bits) > target.integer_kernels_up_to_bits) continue;
    const double accumulator = bias + (std::exp2(input.bits) - 1) * magnitudes;
    load = std::max(load, accumulator / std::exp2(target.accumulator_bits - 1));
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

void Legalize(const Subject& subject, const Target& target, const Plan& plan, int w,
              RoundedWeights& rounded) {
  const Weight& weight = subject.structure.weights[w];
  const WeightPlan& planned = plan.weights[w];
  Matrix exact;
  const auto coarsen = [&](int64_t channel, float scale) {
    if (exact.values.empty())
      exact = ChannelRows(subject.model.constants.at(weight.name), weight.axis);
    const Quantizer quantizer{WeightFormat(target, planned.bits), scale};
    const int64_t first = target.per_channel ? channel : 0;
    for (int64_t c = first; c < (target.per_channel ? channel + 1 : exact.rows); ++c) {
      rounded.scales[c] = scale;
      std::ranges::transform(exact.Row(c), &rounded.codes[c * exact.columns],
                             [&](float value) { return quantizer.Quantize(value); });
      if (!rounded.bias_change.empty()) rounded.bias_change[c] = 0;
    }
  };
  for (int64_t c = 0; c < weight.channels(); ++c) {
    const float least = planned.scales[target.per_channel ? c : 0];
    if (planned.stretch > 1 && rounded.scales[c] < least) coarsen(c, least);
    for (double load = 0; (load = Load(subject, target, plan, w, rounded, c)) >= 1 / kOvershoot;) {
      coarsen(c, static_cast<float>(rounded.scales[c] * load * kOvershoot * kOvershoot));
    }
  }
}

std::vector<RoundedWeights> Recover(const Subject& subject, const Measurement& measurement,
                                    const Calibration& calibration, const Setting& setting,
                                    Plan& plan) {
  std::vector<RoundedWeights> rounded(plan.weights.size());
  setting.workers.For(static_cast<int>(rounded.size()), [&](int w) {
    if (plan.weights[w].is_float()) return;
    rounded[w] = measurement.rounded[w].at(plan.weights[w].bits);
    Legalize(subject, setting.target, plan, w, rounded[w]);
  });
  if (setting.effort.refit) Refit(subject, measurement.stakes, calibration, setting, plan, rounded);
  for (size_t w = 0; w < rounded.size(); ++w) {
    std::vector<float>& scales = plan.weights[w].scales;
    std::copy_n(rounded[w].scales.begin(), scales.size(), scales.begin());
  }
  return rounded;
}

}  // namespace quantplan
