#include "src/measure/scale_channels.h"

#include <algorithm>

#include "src/measure/earlier_factors.h"

namespace quantplan {
namespace {

// A new Mul costs time and bytes in every plan. It must take this share off the error of the tensor
// and of its readers' weights.
constexpr double kLeastGainOfMul = 0.5;

bool IsWorthAMul(const FloatSource& source, const Structure& structure,
                 const ChannelStatistics& statistics, const ChannelFactors& solved) {
  // Whole numbers lie exactly on their grid, until they are divided.
  if (statistics.tensors.at(source.tensor).all_whole) return false;
  const auto error = [&](const ChannelErrors& errors) {
    double sum = errors.grids[structure.layers[source.dense_layers[0]].input_grid];
    for (const int l : source.dense_layers) sum += errors.layers[l];
    return sum;
  };
  return error(solved.after) < (1 - kLeastGainOfMul) * error(solved.before);
}

std::vector<float> BestFactors(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                               const ChannelScaling& scaling, const Samples& samples,
                               const Setting& setting) {
  const ChannelStatistics statistics =
      MeasureChannels(analyzed, groups, scaling.outputs, scaling.metric, samples, setting);
  ChannelFactors solved =
      SolveChannelFactors(analyzed, groups, statistics, scaling.widths, setting);
  for (const FloatSource& source : groups.multiplied) {
    if (solved.factors.empty() || IsWorthAMul(source, analyzed.structure, statistics, solved))
      continue;
    for (const int group : groups.Of(source.tensor)) solved.factors[group] = 1;
  }
  return solved.factors;
}

ScaledChannels CountScaled(const ChannelGroups& groups, const std::vector<float>& factors) {
  std::set<int> written, counted;
  for (const ChannelGroups::LayerSides& layer : groups.layers)
    written.insert(layer.outputs.begin(), layer.outputs.end());
  ScaledChannels scaled;
  for (const ChannelGroups::LayerSides& layer : groups.layers) {
    const auto changed = std::ranges::find_if(
        layer.inputs, [&](int group) { return group != kNone && factors[group] != 1; });
    if (changed == layer.inputs.end()) continue;
    if (written.contains(*changed)) {
      ++scaled.between_layers;
    } else if (counted.insert(*changed).second) {
      ++scaled.after_floats;
    }
  }
  return scaled;
}

}  // namespace

ScaledChannels ScaleChannelsOf(AnalyzedModel& analyzed, const ChannelScaling& scaling,
                               const Samples& samples, const Setting& setting) {
  const Structure& structure = analyzed.structure;
  ChannelGroups groups =
      FindChannelGroups(analyzed.model, analyzed.trace, structure, scaling.editable);
  if (groups.count == 0) return {};
  const std::vector<float> factors = scaling.earlier
                                         ? EarlierFactors(analyzed, groups, *scaling.earlier)
                                         : BestFactors(analyzed, groups, scaling, samples, setting);
  if (factors.empty()) return {};
  std::erase_if(groups.multiplied, [&](const FloatSource& source) {
    return std::ranges::all_of(groups.Of(source.tensor), [&](int g) { return factors[g] == 1; });
  });
  RescaleChannels(groups, factors, structure, analyzed.model, analyzed.trace);
  if (!groups.multiplied.empty())
    analyzed.structure = analyzed.analyze(analyzed.model, analyzed.trace);
  return CountScaled(groups, factors);
}

}  // namespace quantplan
