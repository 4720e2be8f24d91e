#include <algorithm>
#include <functional>

#include "src/measure/activation_statistics.h"
#include "src/measure/probes.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// Overwrites some of a run's tensors with those of one trial.
using Perturb = std::function<void(size_t trial, Tensors& values)>;

// Runs the float model once a sample, then only the nodes after `changed` once a trial, and
// adds to each trial's error.
template <typename Trial>
void PriceTrials(const AnalyzedModel& analyzed, const Scorer& scorer, const Samples& samples,
                 const Names& changed, const Perturb& perturb, std::vector<Trial>& trials) {
  const Model& model = analyzed.model;
  std::map<std::string, Type> unaffected;
  for (const auto& [name, info] : analyzed.trace) {
    if (!model.Constant(name) && BitsOf(info.type) > 0) unaffected[name] = info.type;
  }
  for (const Node& node : model.graph.Downstream(changed)) {
    for (const std::string& output : node.outputs) unaffected.erase(output);
  }
  for (const std::string& indices : scorer.outputs().selections)
    unaffected[indices] = analyzed.trace.at(indices).type;
  for (const std::string& tensor : changed) unaffected[tensor] = Type::kFloat;
  Names needed = scorer.outputs().Watched();
  const Session rest(analyzed.Part(unaffected, needed));
  needed.insert(needed.end(), rest.inputs().begin(), rest.inputs().end());
  const Session whole = Expose(model, needed);

  for (int run = 0; run < samples.size(); ++run) {
    const Tensors reference = RunExposed(whole, samples[run]);
    for (size_t t = 0; t < trials.size(); ++t) {
      Tensors values = reference;
      perturb(t, values);
      trials[t].error += scorer.Error(reference, rest.Run(values)) / samples.size();
    }
  }
}

void PriceWeight(const AnalyzedModel& analyzed, const Scorer& scorer, const Samples& samples,
                 const Weight& weight, std::vector<WeightTrial>& trials) {
  const std::string bias =
      weight.layers.empty() ? "" : analyzed.structure.layers[weight.layers[0]].bias;
  std::vector<Tensors> replacements;
  for (WeightTrial& trial : trials) {
    Tensors& constants = replacements.emplace_back();
    const RoundedWeights rounded = trial.rounded.Restored();
    constants[weight.name] = rounded.Dequantized(weight);
    if (bias.empty()) continue;
    constants[bias] = analyzed.model.constants.at(bias).Clone();
    AddTo(constants[bias].floats().first(rounded.bias_change.size()), rounded.bias_change);
  }
  const Names changed = bias.empty() ? Names{weight.name} : Names{weight.name, bias};
  const auto replace = [&](size_t t, Tensors& values) {
    values.insert(replacements[t].begin(), replacements[t].end());
  };
  PriceTrials(analyzed, scorer, samples, changed, replace, trials);
}

void PriceGrid(const AnalyzedModel& analyzed, const Scorer& scorer, const Samples& samples,
               const Grid& grid, std::vector<GridTrial>& trials) {
  for (const std::string& tensor : grid.Rounded()) {
    const auto snap = [&](size_t t, Tensors& values) {
      values[tensor] = values.at(tensor).Clone();
      trials[t].quantizer.Snap(values[tensor].floats());
    };
    PriceTrials(analyzed, scorer, samples, {tensor}, snap, trials);
  }
}

}  // namespace

void ProbeForward(const AnalyzedModel& analyzed, const Scorer& scorer, const Samples& samples,
                  const Workers& workers, Experiment& experiment) {
  const Structure& structure = analyzed.structure;
  // The adjoint probe may have priced a part of a tensor before it met the obstacle.
  const auto forget = [](auto& trial) { trial.error = 0; };
  std::vector<std::function<void()>> tasks;
  for (size_t w = 0; w < experiment.weights.size(); ++w) {
    if (experiment.weights[w].obstacle.empty()) continue;
    std::ranges::for_each(experiment.weights[w].all, forget);
    tasks.emplace_back([&, w] {
      PriceWeight(analyzed, scorer, samples, structure.weights[w], experiment.weights[w].all);
    });
  }
  for (size_t g = 0; g < experiment.grids.size(); ++g) {
    if (experiment.grids[g].obstacle.empty()) continue;
    std::ranges::for_each(experiment.grids[g].all, forget);
    tasks.emplace_back([&, g] {
      PriceGrid(analyzed, scorer, samples, structure.grids[g], experiment.grids[g].all);
    });
  }
  if (tasks.empty()) return;
  workers.For("Probing forwards", static_cast<int>(tasks.size()), [&](int i) { tasks[i](); });
}

}  // namespace quantplan
