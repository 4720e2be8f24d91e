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

// gradient . (rounded - exact)
double Effect(const WeightGradient& gradient, const RoundedWeights& rounded, const Matrix& exact) {
  double effect = Dot(rounded.bias_change, gradient.bias);
  std::vector<float> change(exact.columns);
  for (int64_t c = 0; c < exact.rows; ++c) {
    rounded.codec->decode(rounded, c, change);
    AddTo(change, exact.Row(c), -1);
    effect += Dot(change, gradient.weights.Row(c));
  }
  return effect;
}

// The squared effects of every trial on one run, summed over its probes: weights, then grids.
std::vector<double> PriceRun(const Structure& structure, const std::vector<Matrix>& exact,
                             const Gradients& gradients, const Gradients::Run& run,
                             const Experiment& experiment) {
  std::vector<double> squares;
  for (size_t w = 0; w < exact.size(); ++w) {
    const bool reached = experiment.weights[w].obstacle.empty();
    const auto probes =
        reached ? gradients.At(structure.weights[w], run) : std::vector<WeightGradient>{};
    for (const WeightTrial& trial : experiment.weights[w].all) {
      double& square = squares.emplace_back();
      for (const WeightGradient& probe : probes)
        square += std::pow(Effect(probe, trial.rounded, exact[w]), 2);
    }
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
  std::vector<Matrix> exact;
  for (const Weight& weight : structure.weights) {
    const std::string obstacle = gradients.Obstacle(weight);
    experiment.weights[exact.size()].obstacle = obstacle;
    exact.push_back(obstacle.empty()
                        ? ChannelRows(analyzed.model.constants.at(weight.name), weight.axis)
                        : Matrix());
  }
  for (size_t g = 0; g < structure.grids.size(); ++g) {
    std::string& obstacle = experiment.grids[g].obstacle;
    obstacle.clear();
    for (const std::string& tensor : structure.grids[g].Rounded())
      obstacle = std::max(obstacle, gradients.Obstacle(tensor));
  }

  int probes = std::clamp(kLeastDraws / samples.size(), setting.effort.probes, kMostProbes);
  for (const Matrix& weights : exact) {
    while (probes > 1 && probes * std::ssize(weights.values) > kMostGradientsHeld) --probes;
  }
  std::vector<std::vector<double>> squares(samples.size());
  setting.workers.For("Measuring sensitivity", samples.size(), [&](int i) {
    squares[i] = PriceRun(structure, exact, gradients,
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
