#include <algorithm>
#include <cmath>

#include "src/measure/probes.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// With few runs, more probes each keep an error's estimate from resting on a handful of draws.
constexpr int kLeastDraws = 24;
constexpr int kMostProbes = 8;
constexpr int64_t kMostGradientsHeld = 1 << 26;  // Elements, over the probes of one weight.

// The sum over the probes of (gradient . (rounded - exact))^2.
double SquaredEffects(const std::vector<WeightGradient>& probes, const RoundedWeights& rounded,
                      const Matrix& exact) {
  std::vector<double> effects;
  effects.reserve(probes.size());
  for (const WeightGradient& probe : probes)
    effects.push_back(Dot(rounded.bias_change, probe.bias));
  std::vector<float> change(exact.columns);
  for (int64_t c = 0; c < exact.rows; ++c) {
    rounded.codec->decode(rounded, c, change);
    AddTo(change, exact.Row(c), -1);
    for (size_t p = 0; p < probes.size(); ++p) effects[p] += Dot(change, probes[p].weights.Row(c));
  }
  double square = 0;
  for (const double effect : effects) square += effect * effect;
  return square;
}

// The squared effects of every trial on one run, summed over its probes: weights, then grids.
std::vector<double> PriceRun(const AnalyzedModel& analyzed, const Gradients& gradients,
                             const Gradients::Run& run, const Experiment& experiment) {
  const Structure& structure = analyzed.structure;
  std::vector<double> squares;
  for (size_t w = 0; const Weight& weight : structure.weights) {
    const auto& [trials, obstacle] = experiment.weights[w++];
    if (!obstacle.empty()) {
      squares.resize(squares.size() + trials.size());
      continue;
    }
    const Matrix exact = ChannelRows(analyzed.model.constants.at(weight.name), weight.axis);
    const std::vector<WeightGradient> probes = gradients.At(weight, run);
    for (const WeightTrial& trial : trials)
      squares.push_back(SquaredEffects(probes, trial.rounded.Restored(), exact));
  }
  for (size_t g = 0; g < structure.grids.size(); ++g) {
    const Names tensors = structure.grids[g].Rounded();
    for (const GridTrial& trial : experiment.grids[g].all) {
      double& square = squares.emplace_back();
      for (const Tensors& probe : run.probes) {
        for (const std::string& tensor : tensors) {
          if (!probe.contains(tensor)) continue;
          square += std::pow(trial.quantizer.WeightedError(run.values.at(tensor).floats(),
                                                           probe.at(tensor).floats().data()),
                             2);
        }
      }
    }
  }
  return squares;
}

}  // namespace

void ProbeAdjoint(const AnalyzedModel& analyzed, const Gradients& gradients, const Samples& samples,
                  const Setting& setting, Experiment& experiment) {
  const Structure& structure = analyzed.structure;
  int probes = std::clamp(kLeastDraws / samples.size(), setting.effort.probes, kMostProbes);
  for (size_t w = 0; const Weight& weight : structure.weights) {
    std::string& obstacle = experiment.weights[w++].obstacle;
    obstacle = gradients.Obstacle(weight);
    if (!obstacle.empty()) continue;
    while (probes > 1 && probes * weight.elements() > kMostGradientsHeld) --probes;
  }
  for (size_t g = 0; g < structure.grids.size(); ++g) {
    std::string& obstacle = experiment.grids[g].obstacle;
    obstacle.clear();
    for (const std::string& tensor : structure.grids[g].Rounded())
      obstacle = std::max(obstacle, gradients.Obstacle(tensor));
  }

  std::vector<std::vector<double>> squares(samples.size());
  setting.workers.For("Measuring sensitivity", samples.size(), [&](int i) {
    squares[i] = PriceRun(analyzed, gradients,
                          gradients.Take(samples[i], probes, setting.seed * 65537 + i), experiment);
  });

  size_t next = 0;
  const auto store = [&](auto& tensors) {
    for (auto& trials : tensors) {
      for (auto& trial : trials.all) {
        for (const auto& run : squares) trial.error += run[next] / (probes * samples.size());
        if (!std::isfinite(trial.error)) trials.obstacle = "an infinite slope";
        ++next;
      }
    }
  };
  store(experiment.weights);
  store(experiment.grids);
}

}  // namespace quantplan
