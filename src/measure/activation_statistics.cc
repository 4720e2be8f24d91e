#include "src/measure/activation_statistics.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/quantize/patches.h"

namespace quantplan {
namespace {

void AddPatches(const AnalyzedModel& analyzed, const Weight& weight, std::span<const Tensors> runs,
                int total_runs, const Effort& effort, unsigned seed, Moments& moments) {
  const Layer* layer = analyzed.LinearLayer(weight);
  if (!layer) return;
  PatchSample sample(analyzed.NodeOf(*layer), weight.shape);
  const int64_t count = effort.PatchesPerRun(weight.elements() / weight.channels(), total_runs);
  std::mt19937 random(seed);
  for (const Tensors& run : runs) sample.AddRun(run.at(layer->input).shape(), count, random);
  const Matrix columns =
      sample.Gather([&](int run) -> const Tensor& { return runs[run].at(layer->input); });
  moments.Add(columns.View(), sample.groups());
}

void AddValues(const Grid& grid, const Tensors& run, Range& range) {
  if (grid.also_rounded.empty()) return range.Add(run.at(grid.tensors[0]).floats());
  std::vector<float> values;
  for (const std::string& tensor : grid.Rounded())
    std::ranges::copy(run.at(tensor).floats(), std::back_inserter(values));
  range.Add(values);
}

}  // namespace

Session Expose(const Model& model, const Names& tensors) {
  std::set<std::string> exposed;
  for (const Port& output : model.outputs) exposed.insert(output.name);
  for (const std::string& tensor : tensors) {
    if (model.graph.Producer(tensor)) exposed.insert(tensor);
  }
  return Session(Extract(model, {}, {exposed.begin(), exposed.end()}));
}

Tensors RunExposed(const Session& session, Tensors feed) {
  feed.merge(session.Run(feed));
  return feed;
}

ActivationStatistics GatherStatistics(const AnalyzedModel& analyzed, const Outputs& outputs,
                                      const Calibration& calibration, const Setting& setting) {
  const Structure& structure = analyzed.structure;
  Names tensors;
  for (const Grid& grid : structure.grids)
    std::ranges::copy(grid.Rounded(), std::back_inserter(tensors));
  for (const Layer& layer : structure.layers) tensors.push_back(layer.input);
  const Session session = Expose(analyzed.model, tensors);

  const int grids = static_cast<int>(structure.grids.size());
  const int weights = static_cast<int>(structure.weights.size());
  const int held = analyzed.RunsHeld();
  ActivationStatistics statistics{std::vector<Range>(grids), std::vector<Moments>(weights)};
  const int total = calibration.fit.size() + calibration.check.size();
  for (const Samples* samples : {&calibration.fit, &calibration.check}) {
    for (int first = 0; first < samples->size(); first += held) {
      setting.workers.Report("Measuring ranges", statistics.outputs.runs, total);
      std::vector<Tensors> runs(std::min(held, samples->size() - first));
      setting.workers.For(static_cast<int>(runs.size()),
                          [&](int i) { runs[i] = RunExposed(session, (*samples)[first + i]); });
      setting.workers.For(weights + grids, [&](int task) {
        if (const int g = task - weights; g >= 0) {
          for (const Tensors& run : runs) AddValues(structure.grids[g], run, statistics.ranges[g]);
        } else if (samples == &calibration.fit) {
          AddPatches(analyzed, structure.weights[task], runs, samples->size(), setting.effort,
                     setting.seed + first * weights + task, statistics.moments[task]);
        }
      });
      for (const Tensors& run : runs) statistics.outputs.Add(outputs, run);
    }
  }
  setting.workers.Report("Measuring ranges", total, total);
  for (size_t i = 0; i < outputs.parts.size(); ++i) {
    if (std::isfinite(statistics.outputs.signal[i])) continue;
    throw InputError("the float model's output '{}' is NaN or infinite on these samples",
                     outputs.parts[i].name);
  }
  return statistics;
}

}  // namespace quantplan
