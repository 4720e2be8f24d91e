#include "src/measure/measure.h"

#include <format>
#include <utility>

#include "src/base/text.h"
#include "src/measure/survey.h"
#include "src/measure/trials.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// Each costs a pass for every trial, where the adjoint probe's costs a few passes in all.
constexpr int kMostForwardRuns = 16;

std::string ProbeName(const std::string& obstacle) {
  return obstacle.empty() ? "adjoint" : "forward";
}

void NoteObstacles(const Experiment& experiment, Names& notes) {
  std::multiset<std::string> obstacles;
  for (const auto& trials : experiment.weights) obstacles.insert(trials.obstacle);
  for (const auto& trials : experiment.grids) obstacles.insert(trials.obstacle);
  obstacles.erase("");
  if (obstacles.empty()) return;
  notes.push_back(std::format(
      "There is no gradient rule for {}, so the slower forward probe measured {} of {} tensors.",
      Join(std::set(obstacles.begin(), obstacles.end())), obstacles.size(),
      experiment.weights.size() + experiment.grids.size()));
}

}  // namespace

Measurement Measure(const Subject& subject, const Outputs& outputs, Metric metric,
                    const WantedWidths& widths, const Calibration& calibration,
                    const Setting& setting) {
  const Structure& structure = subject.structure;
  const int weights = static_cast<int>(structure.weights.size());
  const int grids = static_cast<int>(structure.grids.size());
  Survey survey = TakeSurvey(subject, outputs, calibration, setting);
  const Scorer scorer(outputs, metric, survey.outputs);

  const Gradients gradients(subject, scorer, setting.workers);
  std::vector<Fisher> fishers =
      EstimateFishers(subject, gradients, survey.moments,
                      calibration.fit.First(setting.effort.most_fisher_runs), setting);

  std::vector<Stakes> stakes(weights);
  Experiment experiment{std::vector<Trials<WeightTrial>>(weights),
                        std::vector<Trials<GridTrial>>(grids)};
  setting.workers.For("Rounding weights", weights, [&](int i) {
    const int w =
        weights - 1 - i;  // The largest layers tend to be the last, and should start first.
    const Weight& weight = structure.weights[w];
    const Moments moments = std::exchange(survey.moments[w], {});
    if (moments.count > 0)
      stakes[w] =
          Weigh(moments, !subject.LinearLayer(weight)->bias.empty(), std::exchange(fishers[w], {}));
    experiment.weights[w].all =
        ProposeWeightTrials(subject, weight, moments, stakes[w], widths.weights[w], setting);
  });
  setting.workers.For(grids, [&](int g) {
    experiment.grids[g].all =
        ProposeGridTrials(survey.ranges[g], structure.grids[g], widths.grids[g], setting);
  });
  ProbeAdjoint(subject, gradients, calibration.check, setting, experiment);
  ProbeForward(subject, scorer, calibration.check.First(kMostForwardRuns), setting.workers,
               experiment);

  Measurement measurement{.profile = {.target = setting.target.name,
                                      .metric = metric,
                                      .effort = setting.effort.name,
                                      .seed = setting.seed,
                                      .samples = survey.outputs.runs * calibration.fit.batch(),
                                      .temperature = scorer.temperature(),
                                      .conversion = scorer.conversion(),
                                      .structure = structure},
                          .scorer = scorer,
                          .stakes = std::move(stakes)};
  Profile& profile = measurement.profile;
  profile.weights.resize(weights);
  profile.grids.resize(grids);
  measurement.rounded.resize(weights);
  setting.workers.For(weights, [&](int w) {
    const Weight& weight = structure.weights[w];
    profile.weights[w] = ConcludeWeight(
        ChannelRows(subject.model.constants.at(weight.name), weight.axis),
        std::move(experiment.weights[w].all), setting.target.per_channel, measurement.rounded[w]);
    profile.weights[w].probe = ProbeName(experiment.weights[w].obstacle);
  });
  setting.workers.For(grids, [&](int g) {
    profile.grids[g] = ConcludeGrid(survey.ranges[g], structure.grids[g], experiment.grids[g].all);
    profile.grids[g].probe = ProbeName(experiment.grids[g].obstacle);
  });
  for (const Layer& layer : structure.layers) {
    profile.largest_biases.push_back(
        layer.bias_in_accumulator
            ? LargestMagnitude(subject.model.constants.at(layer.bias).floats())
            : 0);
  }
  NoteObstacles(experiment, profile.notes);
  return measurement;
}

}  // namespace quantplan
