#include "src/measure/activation_statistics.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/connected_components.hpp>
#include <cmath>

#include "src/base/errors.h"
#include "src/measure/tokens_seen.h"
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
  std::vector<Tensor> inputs;
  for (const Tensors& run : runs) {
    const Tensor& input = run.at(layer->input);
    const bool has_tokens = analyzed.is_decoder && weight.kind == "dense";
    inputs.push_back(has_tokens ? TokenRows(run, input) : input);
    sample.AddRun(inputs.back().shape(), count, random);
  }
  const Matrix columns = sample.Gather([&](int run) -> const Tensor& { return inputs[run]; });
  if (columns.columns == 0) return;
  moments.Add(columns.View(), sample.groups());
}

void AddValues(const Grid& grid, const Tensors& run, Range& range) {
  if (grid.also_rounded.empty()) return range.Add(run.at(grid.tensors[0]).floats());
  std::vector<float> values;
  for (const std::string& tensor : grid.Rounded())
    std::ranges::copy(run.at(tensor).floats(), std::back_inserter(values));
  range.Add(values);
}

// Whether the peak of a sum is its operand's, handed on: the same run set both, and the operand
// makes up most of it.
bool InheritsPeak(const Range& sum, const Range& operand) {
  return sum.peak_run() == operand.peak_run() && operand.peak() > sum.peak() / 2;
}

// A residual connection carries one peak through many grids. Once the first has clipped it, the
// others have nothing left to clip. If each paid in full, all would take too much headroom, and
// their rounding errors do add up.
void ShareTailsAlongResiduals(const Structure& structure, std::vector<Range>& ranges) {
  const std::map<std::string, int> grid_of = structure.GridsByName();
  boost::adjacency_list<boost::vecS, boost::vecS, boost::undirectedS> handed_on(ranges.size());
  for (const Step& step : structure.steps) {
    if (step.ops[0] != "Add") continue;
    const int sum = grid_of.at(step.outputs[0]);
    for (const std::string& input : step.inputs) {
      const int operand = grid_of.at(input);
      if (sum != kNone && operand != kNone && InheritsPeak(ranges[sum], ranges[operand]))
        boost::add_edge(operand, sum, handed_on);
    }
  }
  std::vector<int> chain_of(ranges.size());
  std::vector<int> lengths(boost::connected_components(handed_on, chain_of.data()));
  for (const int chain : chain_of) ++lengths[chain];
  for (size_t g = 0; g < ranges.size(); ++g) ranges[g].ShareTailAmong(lengths[chain_of[g]]);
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

Tensors RunExposed(const Executor& session, Tensors feed) {
  feed.merge(session.Run(feed));
  return feed;
}

ActivationStatistics GatherStatistics(const AnalyzedModel& analyzed, const Outputs& outputs,
                                      const Calibration& calibration, const Setting& setting) {
  const Structure& structure = analyzed.structure;
  Names tensors = outputs.Watched();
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
  ShareTailsAlongResiduals(structure, statistics.ranges);
  setting.workers.Report("Measuring ranges", total, total);
  for (size_t i = 0; i < outputs.parts.size(); ++i) {
    if (std::isfinite(statistics.outputs.signal[i])) continue;
    throw InputError("the float model's output '{}' is NaN or infinite on these samples",
                     outputs.parts[i].name);
  }
  return statistics;
}

}  // namespace quantplan
