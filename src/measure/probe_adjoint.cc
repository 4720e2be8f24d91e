#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/measure/probes.h"
#include "src/measure/survey.h"
#include "src/passes/adjoint.h"
#include "src/passes/weight_layout.h"
#include "src/quantize/patches.h"

namespace quantplan {
namespace {

// With few runs, more probes each keep an error's estimate from resting on a handful of draws.
constexpr int kLeastDraws = 24;
constexpr int kMostProbes = 8;
constexpr int64_t kPatchElementsHeld = 1 << 16;  // Small enough to stay in cache.

// The sum of gradient * (rounded - exact), over one channel's weights.
float ChannelEffect(const float* gradient, const int16_t* codes, float scale,
                    std::span<const float> exact) {
  float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
  for (size_t k = 0; k < exact.size(); ++k) sum += gradient[k] * (scale * codes[k] - exact[k]);
  return sum;
}

struct LayerGradient {
  Matrix weights;
  std::vector<float> bias;
};

class AdjointProbe {
 public:
  AdjointProbe(const Subject& subject, const Scorer& scorer, Experiment& experiment)
      : subject_(subject), structure_(subject.structure), scorer_(scorer), experiment_(experiment) {
    Names wanted;
    for (const Grid& grid : structure_.grids) wanted.push_back(grid.tensors[0]);
    for (const Layer& layer : structure_.layers) wanted.push_back(layer.sum);
    adjoint_ = BuildAdjoint(subject.model, subject.trace, scorer.Seeds(), wanted);

    const auto obstacle = [&](const std::string& tensor) {
      return adjoint_.blocked.contains(tensor) ? adjoint_.blocked.at(tensor) : "";
    };
    for (size_t g = 0; g < structure_.grids.size(); ++g) {
      experiment.grids[g].obstacle = obstacle(structure_.grids[g].tensors[0]);
    }
    for (size_t w = 0; const Weight& weight : structure_.weights) {
      std::string& found = experiment.weights[w++].obstacle;
      found.clear();
      for (const int l : weight.layers) {
        const Layer& layer = structure_.layers[l];
        if (found.empty())
          found = HasPatches(subject.NodeOf(layer)) ? obstacle(layer.sum) : layer.op;
      }
      exact_.push_back(ChannelRows(subject.model.constants.at(weight.name), weight.axis));
    }
  }

  void Run(const Samples& samples, const Setting& setting) {
    if (adjoint_.gradients.empty()) return;
    Names exposed = NamesOf(adjoint_.model.inputs);
    for (const Grid& grid : structure_.grids) exposed.push_back(grid.tensors[0]);
    for (const Layer& layer : structure_.layers) exposed.push_back(layer.input);
    std::ranges::copy(scorer_.Seeds(), std::back_inserter(exposed));
    std::optional<Session> forward, backward;
    setting.workers.For(2, [&](int which) {
      which == 0 ? backward = Session(adjoint_.model) : forward = Expose(subject_.model, exposed);
    });

    const int probes = std::clamp(kLeastDraws / samples.size(), setting.effort.probes, kMostProbes);
    std::vector<std::vector<double>> squares(samples.size());
    setting.workers.For("Measuring sensitivity", samples.size(), [&](int run) {
      Tensors values = RunExposed(*forward, samples[run]);
      std::mt19937 random(setting.seed * 65537 + run);
      std::vector<Tensors> gradients;
      for (int probe = 0; probe < probes; ++probe) {
        for (const auto& [seed, v] : scorer_.Cotangents(values, random))
          values[adjoint_.cotangents.at(seed)] = v;
        gradients.push_back(backward->Run(values));
      }
      for (size_t w = 0; w < structure_.weights.size(); ++w)
        PriceWeight(w, values, gradients, squares[run]);
      for (size_t g = 0; g < structure_.grids.size(); ++g)
        PriceGrid(g, values, gradients, squares[run]);
    });

    size_t next = 0;
    const auto store = [&](auto& tensors) {
      for (auto& trials : tensors) {
        for (auto& trial : trials.all) {
          for (const auto& run : squares) trial.error += run[next] / (probes * samples.size());
          ++next;
        }
      }
    };
    store(experiment_.weights);
    store(experiment_.grids);
  }

 private:
  // Adds the gradient at the weights, g x', for each probe.
  void AddLayer(const Layer& layer, const Tensor& input, const std::vector<Tensors>& gradients,
                std::vector<LayerGradient>& sums) const {
    const auto gradient = adjoint_.gradients.find(layer.sum);
    if (gradient == adjoint_.gradients.end()) return;
    const Weight& weight = structure_.weights[layer.weight];
    const Patches patches(subject_.NodeOf(layer), weight.shape, input.shape());
    const int64_t per_group = weight.channels() / patches.groups();
    const int64_t length = patches.length() / patches.groups();
    const int64_t held = std::min(patches.positions(),
                                  std::max<int64_t>(256, kPatchElementsHeld / patches.length()));
    const Tensor padded = patches.Pad(input);
    Matrix x(patches.length(), held);
    Matrix g(weight.channels(), held);
    for (int64_t first = 0; first < patches.positions(); first += held) {
      const int64_t count = std::min(held, patches.positions() - first);
      std::vector<int32_t> positions(count);
      std::iota(positions.begin(), positions.end(), first);
      patches.Gather(padded, positions, x.View());
      for (size_t probe = 0; probe < sums.size(); ++probe) {
        patches.GatherOutput(gradients[probe].at(gradient->second), positions, g.View());
        for (int64_t group = 0; group < patches.groups(); ++group) {
          Multiply(g.View().Rows(group * per_group, per_group).Columns(0, count),
                   x.View().Rows(group * length, length).Columns(0, count).T(),
                   sums[probe].weights.View().Rows(group * per_group, per_group), 1, 1);
        }
        for (int64_t c = 0; c < g.rows; ++c) sums[probe].bias[c] += Sum(g.Row(c).first(count));
      }
    }
  }

  void PriceWeight(size_t w, const Tensors& values, const std::vector<Tensors>& gradients,
                   std::vector<double>& squares) const {
    const Matrix& exact = exact_[w];
    std::vector<LayerGradient> sums;
    if (experiment_.weights[w].obstacle.empty()) {
      sums.assign(gradients.size(),
                  {Matrix(exact.rows, exact.columns), std::vector<float>(exact.rows)});
      for (const int l : structure_.weights[w].layers) {
        AddLayer(structure_.layers[l], values.at(structure_.layers[l].input), gradients, sums);
      }
    }
    for (const WeightTrial& trial : experiment_.weights[w].all) {
      double& square = squares.emplace_back();
      const RoundedWeights& rounded = trial.rounded;
      for (const LayerGradient& sum : sums) {
        double effect = Dot(rounded.bias_change, sum.bias);
        for (int64_t c = 0; c < exact.rows; ++c) {
          effect += ChannelEffect(sum.weights.Row(c).data(), &rounded.codes[c * exact.columns],
                                  rounded.scales[c], exact.Row(c));
        }
        square += effect * effect;
      }
    }
  }

  void PriceGrid(size_t g, const Tensors& values, const std::vector<Tensors>& gradients,
                 std::vector<double>& squares) const {
    const std::string& tensor = structure_.grids[g].tensors[0];
    const auto gradient = adjoint_.gradients.find(tensor);
    for (const GridTrial& trial : experiment_.grids[g].all) {
      double& square = squares.emplace_back();
      if (gradient == adjoint_.gradients.end()) continue;
      for (const Tensors& probe : gradients) {
        const float* weights = probe.at(gradient->second).floats().data();
        square += std::pow(trial.quantizer.WeightedError(values.at(tensor).floats(), weights), 2);
      }
    }
  }

  const Subject& subject_;
  const Structure& structure_;
  const Scorer& scorer_;
  Experiment& experiment_;
  Adjoint adjoint_;
  std::vector<Matrix> exact_;
};

template <typename Trial>
void RejectUndefined(std::vector<Trials<Trial>>& tensors) {
  for (Trials<Trial>& trials : tensors) {
    for (const Trial& trial : trials.all) {
      if (!std::isfinite(trial.error)) trials.obstacle = "an infinite gradient";
    }
  }
}

}  // namespace

void ProbeAdjoint(const Subject& subject, const Scorer& scorer, const Samples& samples,
                  const Setting& setting, Experiment& experiment) {
  AdjointProbe(subject, scorer, experiment).Run(samples, setting);
  RejectUndefined(experiment.weights);
  RejectUndefined(experiment.grids);
}

}  // namespace quantplan
