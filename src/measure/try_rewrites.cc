#include <algorithm>
#include <cmath>
#include <mutex>

#include "src/base/statistics.h"
#include "src/measure/activation_statistics.h"
#include "src/measure/measure.h"
#include "src/passes/detach_readers.h"
#include "src/passes/equalize.h"

namespace quantplan {
namespace {

constexpr int kRangeRuns = 64;  // Enough for a channel's peak within a few percent.
// An input whose largest channel is not this far above the typical one has no outliers.
constexpr float kOutlier = 3;

// The largest magnitude of each channel of each tensor. `axis` is 1, or -1 for the last.
std::vector<std::vector<float>> ChannelPeaks(const AnalyzedModel& analyzed, const Names& tensors,
                                             int axis, const Samples& samples,
                                             const Workers& workers) {
  const Session session = Expose(analyzed.model, tensors);
  std::vector<std::vector<float>> peaks(tensors.size());
  std::mutex mutex;
  workers.For("Measuring channels", samples.size(), [&](int run) {
    const Tensors values = RunExposed(session, samples[run]);
    const std::scoped_lock lock(mutex);
    for (size_t t = 0; t < tensors.size(); ++t) {
      const Tensor& tensor = values.at(tensors[t]);
      const std::span sizes =
          std::span(tensor.shape()).subspan(axis < 0 ? tensor.rank() - 1 : axis);
      const int64_t plane = ElementCount(sizes.subspan(1));
      peaks[t].resize(sizes[0]);
      for (const float* value = tensor.floats().data();
           value < tensor.floats().data() + tensor.size();) {
        for (float& peak : peaks[t]) {
          peak = std::max(peak,
                          plane == 1 ? std::abs(*value) : LargestMagnitude({value, value + plane}));
          value += plane;
        }
      }
    }
  });
  return peaks;
}

// A quick measurement before and after a rewrite. For each place, whether the errors of its layers'
// weights and of the first one's input fell beyond chance.
std::vector<bool> Gains(AnalyzedModel before, AnalyzedModel after, const std::vector<Names>& places,
                        const RewriteTrial& trial, std::string_view stage) {
  const Setting& setting = trial.setting;
  const Calibration few{trial.calibration.fit.First(kRangeRuns), trial.calibration.check};
  Target digital = setting.target;
  digital.tiles = {};
  // Its progress is not shown, but the caller still gets the chance to stop it.
  int done = 0;
  const auto heartbeat = [&](std::string_view, int, int) {
    setting.workers.Report(stage, done, 2);
  };
  const Setting quick{
      digital, FindEffort("fast"), setting.seed, {setting.workers.threads, heartbeat}};
  std::vector<std::vector<double>> errors[2];  // For each place, on each sample.
  for (AnalyzedModel* analyzed : {&before, &after}) {
    Structure& structure = analyzed->structure;
    std::erase_if(structure.weights, [](const Weight& weight) { return weight.layers.empty(); });
    WantedWidths widths{.grids = {structure.grids.size(), {trial.activation_bits}}};
    for (const Weight& weight : structure.weights)
      widths.weights.push_back({WeightFormat(digital, weight, trial.weight_bits)});
    const auto shares =
        Measure(*analyzed, trial.outputs, widths, few, quick, {.metric = trial.metric})
            .error_shares;
    for (const Names& place : places) {
      std::vector<double>& sums = errors[done].emplace_back(few.check.size());
      const auto add = [&](TensorId id) {
        std::ranges::transform(shares.at(id), sums, sums.begin(), std::plus{});
      };
      for (const std::string& name : place) {
        const Layer& layer = *std::ranges::find(structure.layers, name, &Layer::name);
        add({TensorId::kWeight, layer.weight});
        if (name == place[0]) add({TensorId::kGrid, layer.input_grid});
      }
    }
    setting.workers.Report(stage, ++done, 2);
  }
  std::vector<bool> gains(places.size());
  for (size_t p = 0; p < places.size(); ++p) gains[p] = IsBetter(errors[1][p], errors[0][p]);
  return gains;
}

AnalyzedModel Detached(AnalyzedModel analyzed, const std::vector<FloatSource>& sources,
                       const std::vector<std::vector<float>>& factors) {
  DetachReaders(sources, factors, analyzed.structure, analyzed.model, analyzed.trace);
  analyzed.structure = analyzed.analyze(analyzed.model, analyzed.trace);
  return analyzed;
}

}  // namespace

int TryEqualizing(AnalyzedModel& analyzed, const RewriteTrial& trial) {
  const Structure& structure = analyzed.structure;
  const bool per_channel = trial.setting.target.per_channel;
  const std::vector<LayerPair> pairs = FindEqualizable(analyzed.model, structure, per_channel);
  if (pairs.empty()) return 0;
  Names between;
  std::vector<Names> places;
  for (const auto& [first, second] : pairs) {
    between.push_back(structure.layers[first].output);
    places.push_back({structure.layers[second].name});
    // Scales for each channel make the first layer's rounding the same either way.
    if (!per_channel) places.back().push_back(structure.layers[first].name);
  }
  const auto peaks =
      ChannelPeaks(analyzed, between, 1, trial.calibration.fit, trial.setting.workers);
  AnalyzedModel equalized = analyzed;
  for (size_t p = 0; p < pairs.size(); ++p)
    Equalize(pairs[p], peaks[p], per_channel, structure, equalized.model);
  const std::vector<bool> gains =
      Gains(analyzed, std::move(equalized), places, trial, "Equalising channels");
  for (size_t p = 0; p < pairs.size(); ++p) {
    if (gains[p]) Equalize(pairs[p], peaks[p], per_channel, structure, analyzed.model);
  }
  return static_cast<int>(std::ranges::count(gains, true));
}

int TrySmoothing(AnalyzedModel& analyzed, const RewriteTrial& trial) {
  if (!analyzed.analyze) return 0;
  std::vector<FloatSource> sources = FindFloatSources(analyzed.model, analyzed.structure);
  std::vector<size_t> dense;
  Names tensors;
  for (size_t s = 0; s < sources.size(); ++s) {
    if (sources[s].dense_layers.empty()) continue;
    dense.push_back(s);
    tensors.push_back(sources[s].tensor);
  }
  if (dense.empty()) return 0;
  std::vector<std::vector<float>> factors(sources.size());
  std::vector<size_t> tried;
  std::vector<Names> places;
  const auto peaks = ChannelPeaks(analyzed, tensors, -1, trial.calibration.fit.First(kRangeRuns),
                                  trial.setting.workers);
  for (size_t i = 0; i < dense.size(); ++i) {
    std::vector<float> sorted = peaks[i];
    std::ranges::sort(sorted);
    if (!(sorted.back() > kOutlier * sorted[sorted.size() / 2]) || std::isinf(sorted.back()))
      continue;
    const FloatSource& source = sources[tried.emplace_back(dense[i])];
    factors[dense[i]] = SmoothingFactors(source, peaks[i], analyzed.model, analyzed.structure);
    Names& layers = places.emplace_back();
    for (const int l : source.dense_layers) layers.push_back(analyzed.structure.layers[l].name);
  }
  if (tried.empty()) return 0;
  const std::vector<bool> gains =
      Gains(analyzed, Detached(analyzed, sources, factors), places, trial, "Moving outliers");
  for (size_t i = 0; i < tried.size(); ++i) {
    if (!gains[i]) factors[tried[i]].clear();
  }
  analyzed = Detached(analyzed, sources, factors);
  return static_cast<int>(std::ranges::count(gains, true));
}

}  // namespace quantplan
