#include "src/measure/measure.h"

#include <cmath>
#include <format>
#include <utility>

#include "src/base/text.h"
#include "src/measure/activation_statistics.h"
#include "src/measure/fit_errors.h"
#include "src/measure/trials.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// Each costs a pass for every trial, where the adjoint probe's costs a few passes in all.
constexpr int kMostForwardRuns = 16;

Probe ProbeOf(const std::string& obstacle) {
  return obstacle.empty() ? Probe::kAdjoint : Probe::kForward;
}

// No sample took the branch that such a weight is in. Its error is taken to be the same multiple
// of its own relative noise as that of a typical weight.
void PriceUnreached(const AnalyzedModel& analyzed, Measurement& measurement) {
  Profile& profile = measurement.profile;
  const auto noise = [&](size_t w, const std::string& format) {
    const Weight& weight = analyzed.structure.weights[w];
    Tensor lost = measurement.rounded[w].at(format).Restored().Dequantized(weight);
    const std::span<const float> exact = analyzed.model.constants.at(weight.name).floats();
    AddTo(lost.floats(), exact, -1);
    return Dot(lost.floats(), lost.floats()) / (Dot(exact, exact) + 1e-30);
  };
  std::vector<size_t> reached, unreached;
  for (size_t w = 0; w < profile.weights.size(); ++w) {
    const WeightWidth& narrowest = profile.weights[w].widths[0];
    if (narrowest.error > 0) reached.push_back(w);
    if (narrowest.error == 0 && analyzed.structure.weights[w].layers.empty() &&
        noise(w, narrowest.format) > 1e-12)
      unreached.push_back(w);
  }
  if (unreached.empty()) return;
  double log_rate = 0;
  for (const size_t w : reached) {
    const WeightWidth& narrowest = profile.weights[w].widths[0];
    log_rate += std::log(narrowest.error / (noise(w, narrowest.format) + 1e-30)) /
                static_cast<double>(reached.size());
  }
  Names names;
  for (const size_t w : unreached) {
    WeightProfile& weight = profile.weights[w];
    for (WeightWidth& width : weight.widths)
      width.error = std::exp(log_rate) * noise(w, width.format);
    FitPowerLaw(weight.widths, weight);
    weight.probe = Probe::kUnreached;
    names.push_back(analyzed.structure.weights[w].name);
  }
  profile.warnings.push_back(
      std::format("no sample reaches {} of the weights, such as {}, so what quantizing them does "
                  "is not measured. Add samples that take their branch.",
                  names.size(), names[0]));
}

void NoteObstacles(const AnalyzedModel& analyzed, const Experiment& experiment, Names& notes) {
  std::multiset<std::string> obstacles;
  for (size_t w = 0; w < experiment.weights.size(); ++w) {
    if (!analyzed.structure.weights[w].layers.empty())
      obstacles.insert(experiment.weights[w].obstacle);
  }
  for (const auto& trials : experiment.grids) obstacles.insert(trials.obstacle);
  obstacles.erase("");
  if (obstacles.empty()) return;
  notes.push_back(std::format(
      "There is no gradient rule for {}, so the slower forward probe measured {} of {} tensors.",
      Join(std::set(obstacles.begin(), obstacles.end())), obstacles.size(),
      experiment.weights.size() + experiment.grids.size()));
}

// A lookup wants every input of a tied table's row equally exact, which adds a multiple of the
// identity to the layer's covariance.
void AllowForLookups(Moments& moments) {
  // Of the mean variance. This share did well on a language model of 135 M weights.
  constexpr float kLookupShare = 0.3F;
  Matrix& gram = moments.gram[0];
  float mean = 0;
  for (int64_t i = 0; i < gram.rows; ++i) mean += gram(i, i) / static_cast<float>(gram.rows);
  for (int64_t i = 0; i < gram.rows; ++i) gram(i, i) += kLookupShare * mean;
}

}  // namespace

Measurement Measure(const AnalyzedModel& analyzed, const Outputs& outputs,
                    const WantedWidths& widths, const Calibration& calibration,
                    const Setting& setting, MeasurementKey key) {
  const Structure& structure = analyzed.structure;
  const int weights = static_cast<int>(structure.weights.size());
  const int grids = static_cast<int>(structure.grids.size());
  ActivationStatistics statistics = GatherStatistics(analyzed, outputs, calibration, setting);
  const Scorer scorer(outputs, key.metric, statistics.outputs);

  const Gradients gradients(analyzed, scorer, setting.workers);
  std::vector<Fisher> fishers = EstimateFishers(
      analyzed, gradients, statistics.moments,
      GroupedByShape(calibration.fit.First(setting.effort.FisherRuns(analyzed))), setting);

  std::vector<LayerHessian> hessians(weights);
  Experiment experiment{std::vector<Trials<WeightTrial>>(weights),
                        std::vector<Trials<GridTrial>>(grids)};
  setting.workers.For("Rounding weights", weights, [&](int i) {
    // The largest layers tend to be the last, and should start first.
    const int w = weights - 1 - i;
    const Weight& weight = structure.weights[w];
    Moments moments = std::exchange(statistics.moments[w], {});
    if (moments.count > 0 && weight.is_tied()) AllowForLookups(moments);
    if (moments.count > 0)
      hessians[w] = EstimateHessian(moments, !analyzed.LinearLayer(weight)->bias.empty(),
                                    std::exchange(fishers[w], {}));
    experiment.weights[w].all =
        ProposeWeightTrials(analyzed, weight, moments, hessians[w], widths.weights[w], setting);
    if (analyzed.is_decoder) hessians[w] = {};  // Only a refit would need it again.
  });
  setting.workers.For(grids, [&](int g) {
    experiment.grids[g].all =
        ProposeGridTrials(statistics.ranges[g], structure.grids[g], widths.grids[g], setting);
  });
  ProbeAdjoint(analyzed, gradients, GroupedByShape(calibration.check), setting, experiment);
  ProbeForward(analyzed, scorer, calibration.check.First(kMostForwardRuns), setting.workers,
               experiment);

  Measurement measurement{.profile = {std::move(key)},
                          .outputs = statistics.outputs,
                          .scorer = scorer,
                          .hessians = std::move(hessians)};
  Profile& profile = measurement.profile;
  profile.temperature = scorer.temperature();
  profile.conversion = scorer.conversion();
  profile.structure = structure;
  profile.weights.resize(weights);
  profile.grids.resize(grids);
  measurement.rounded.resize(weights);
  setting.workers.For(weights, [&](int w) {
    const Weight& weight = structure.weights[w];
    profile.weights[w] = ConcludeWeight(
        weight, ChannelRows(analyzed.model.constants.at(weight.name), weight.axis),
        std::move(experiment.weights[w].all), setting.target, measurement.rounded[w]);
    profile.weights[w].probe = ProbeOf(experiment.weights[w].obstacle);
  });
  setting.workers.For(grids, [&](int g) {
    profile.grids[g] = ConcludeGrid(statistics.ranges[g], structure.grids[g],
                                    experiment.grids[g].all, setting.target);
    profile.grids[g].probe = ProbeOf(experiment.grids[g].obstacle);
  });
  for (const Layer& layer : structure.layers) {
    profile.largest_biases.push_back(
        !layer.bias.empty() ? LargestMagnitude(analyzed.model.constants.at(layer.bias).floats())
                            : 0);
  }
  if (setting.target.tiles.rows > 0) {
    profile.converters =
        MeasureConverters(analyzed, gradients, GroupedByShape(calibration.check), setting);
  }
  PriceUnreached(analyzed, measurement);
  NoteObstacles(analyzed, experiment, profile.notes);
  return measurement;
}

}  // namespace quantplan
