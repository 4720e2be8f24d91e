#include "src/measure/channel_statistics.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/base/matrix.h"
#include "src/measure/channel_layout.h"
#include "src/measure/gradients.h"

namespace quantplan {
namespace {

// What is not finite counts for nothing.
void AddFinite(const PerChannel& part, double weight, PerChannel& total) {
  total.resize(part.size());
  for (size_t c = 0; c < part.size(); ++c) {
    if (std::isfinite(part[c])) total[c] += weight * part[c];
  }
}

// One tensor's peaks, gathered a run at a time.
class ChannelPeaks {
 public:
  void Add(const Tensor& tensor, int axis) {
    const ChannelLayout layout(tensor, axis);
    const auto [lows, highs] = layout.Extremes(tensor.floats().data());
    seen_.above.resize(layout.channels);
    seen_.below.resize(layout.channels);
    active_runs_.resize(layout.channels);
    for (int64_t c = 0; c < layout.channels; ++c) {
      if (!std::isfinite(highs[c] - lows[c])) continue;
      seen_.above[c] = std::max<double>(seen_.above[c], highs[c]);
      seen_.below[c] = std::max<double>(seen_.below[c], -lows[c]);
      active_runs_[c] += highs[c] > lows[c];
    }
    const auto is_whole = [](float value) { return value == std::rint(value); };
    seen_.all_whole = seen_.all_whole && std::ranges::all_of(tensor.floats(), is_whole);
  }

  // A channel that few runs excite is not trusted to stay below the typical one.
  [[nodiscard]] TensorChannels Conclude() const {
    constexpr int kLeastActiveRuns = 8;  // The next then sets a new peak with a chance of 1 in 9.
    TensorChannels peaks = seen_;
    PerChannel active = peaks.above;
    std::erase(active, 0);
    std::ranges::sort(active);
    for (size_t c = 0; c < active_runs_.size() && !active.empty(); ++c) {
      if (active_runs_[c] < kLeastActiveRuns)
        peaks.above[c] = std::max(peaks.above[c], active[active.size() / 2]);
    }
    return peaks;
  }

 private:
  TensorChannels seen_;
  std::vector<int> active_runs_;
};

class ChannelMeter {
 public:
  ChannelMeter(const AnalyzedModel& analyzed, const ChannelGroups& groups, const Workers& workers)
      : analyzed_(analyzed), groups_(groups), workers_(workers) {
    for (const Grid& grid : analyzed.structure.grids)
      std::ranges::copy(grid.Rounded(), std::back_inserter(rounded_));
    found_.layers.resize(analyzed.structure.layers.size());
  }

  void MeasurePeaks(const Gradients& gradients, const Outputs& outputs, const Samples& samples,
                    OutputStatistics& statistics) {
    std::vector<ChannelPeaks> peaks(rounded_.size());
    InBatches(gradients, samples, 0, 0, [&](std::span<const Gradients::Run> runs) {
      workers_.For(static_cast<int>(rounded_.size()), [&](int t) {
        for (const auto& run : runs) {
          const Tensor& values = run.values.at(rounded_[t]);
          peaks[t].Add(values, AxisOf(rounded_[t], values));
        }
      });
      for (const auto& run : runs) statistics.Add(outputs, run.values);
    });
    for (size_t t = 0; t < rounded_.size(); ++t) found_.tensors[rounded_[t]] = peaks[t].Conclude();
  }

  void MeasureSensitivities(const Gradients& gradients, const Samples& samples, unsigned seed) {
    const int tensors = static_cast<int>(rounded_.size());
    const double share = 1.0 / samples.size();
    InBatches(gradients, samples, 1, seed, [&](std::span<const Gradients::Run> runs) {
      workers_.For(tensors + static_cast<int>(found_.layers.size()), [&](int task) {
        for (const Gradients::Run& run : runs) {
          if (task < tensors) {
            AddTensor(rounded_[task], run, share);
          } else {
            AddLayer(task - tensors, run, share);
          }
        }
      });
    });
  }

  // Behind an operator without a gradient rule, the error is taken to be the noise over the signal
  // of each layer's own output.
  void EstimateBehindObstacles(const Gradients& gradients) {
    std::map<std::string, PerChannel> through_readers;
    for (size_t l = 0; l < found_.layers.size(); ++l) {
      const Layer& layer = analyzed_.structure.layers[l];
      const bool is_blocked = !gradients.Obstacle(layer.sum).empty();
      LayerChannels& found = found_.layers[l];
      if (gradients.Obstacle(layer.input).empty() || found.input_power.empty()) continue;
      const Weight& weight = analyzed_.structure.weights[layer.weight];
      const Tensor& values = analyzed_.model.constants.at(weight.name);
      const LayerBlocks blocks(analyzed_.NodeOf(layer), weight);
      found.output_sensitivity.resize(blocks.count * blocks.outputs);
      double signal = 1e-30;
      blocks.ForEach(values, [&](int64_t, int64_t input, std::span<const float> taps) {
        signal += Dot(taps, taps) * found.input_power[input];
      });
      if (is_blocked) std::ranges::fill(found.output_sensitivity, 1 / signal);
      if (groups_.layers[l].inputs.empty()) continue;
      PerChannel& read = through_readers[layer.input];
      read.resize(found.input_power.size());
      blocks.ForEach(values, [&](int64_t output, int64_t input, std::span<const float> taps) {
        read[input] += Dot(taps, taps) * found.output_sensitivity[output];
      });
    }
    for (auto& [name, tensor] : found_.tensors) {
      if (gradients.Obstacle(name).empty()) continue;
      constexpr double kPeakOverRms = 4;  // As of some ten thousand normal values.
      double signal = 1e-30;
      for (size_t c = 0; c < tensor.above.size(); ++c)
        signal += std::pow(std::max(tensor.above[c], tensor.below[c]) / kPeakOverRms, 2);
      tensor.sensitivity.assign(tensor.above.size(), 1 / signal);
      if (through_readers.contains(name)) tensor.sensitivity = through_readers.at(name);
    }
  }

  ChannelStatistics Finish() && {
    for (auto& [name, tensor] : found_.tensors) tensor.sensitivity.resize(tensor.above.size());
    return std::move(found_);
  }

 private:
  // The axis was found on one sample, and the branches of an If may differ in rank.
  [[nodiscard]] int AxisOf(const std::string& tensor, const Tensor& values) const {
    if (!groups_.tensors.contains(tensor)) return kNone;
    const Shape& traced = analyzed_.trace.at(tensor).shape;
    if (values.shape().size() == traced.size()) return groups_.tensors.at(tensor).axis;
    throw InputError(
        "the tensor '{}' is {} for one sample and {} for another: its rank must be fixed", tensor,
        ShapeText(traced), ShapeText(values.shape()));
  }

  void InBatches(const Gradients& gradients, const Samples& samples, int probes, unsigned seed,
                 const std::function<void(std::span<const Gradients::Run>)>& use) const {
    const std::string_view stage = probes == 0 ? "Measuring channels" : "Weighing channels";
    // One run for each thread stays in its cache. Sums still take the runs in their order.
    const int held = std::clamp(workers_.threads, 1, analyzed_.RunsHeld());
    for (int first = 0; first < samples.size(); first += held) {
      workers_.Report(stage, first, samples.size());
      std::vector<Gradients::Run> runs(std::min(held, samples.size() - first));
      workers_.For(static_cast<int>(runs.size()), [&](int i) {
        runs[i] = gradients.Take(samples[first + i], probes, seed * 65539 + first + i);
      });
      use(runs);
    }
    workers_.Report(stage, samples.size(), samples.size());
  }

  void AddTensor(const std::string& name, const Gradients::Run& run, double share) {
    const Tensor& values = run.values.at(name);
    if (!run.probes[0].contains(name)) return;
    const float* x = values.floats().data();
    const float* g = run.probes[0].at(name).floats().data();
    // Zero is on every grid, so it has no noise.
    const auto square = [=](int64_t i) { return static_cast<float>(x[i] != 0) * g[i] * g[i]; };
    AddFinite(ChannelLayout(values, AxisOf(name, values)).Sums(square), share,
              found_.tensors.at(name).sensitivity);
  }

  void AddLayer(int index, const Gradients::Run& run, double share) {
    const Layer& layer = analyzed_.structure.layers[index];
    const Node& node = analyzed_.NodeOf(layer);
    LayerChannels& found = found_.layers[index];
    const Tensor& input = run.values.at(layer.input);
    const ChannelLayout read(input, InputChannelAxis(node, input.rank()));
    if (read.size == 0) return;
    const float* x = input.floats().data();
    const double weight =
        share * static_cast<double>(read.channels) / static_cast<double>(read.size);
    AddFinite(read.Sums([=](int64_t i) { return x[i] * x[i]; }), weight, found.input_power);
    if (!run.probes[0].contains(layer.sum)) return;
    const Tensor& gradient = run.probes[0].at(layer.sum);
    const float* g = gradient.floats().data();
    const ChannelLayout written(gradient, OutputChannelAxis(node, gradient.rank()));
    AddFinite(written.Sums([=](int64_t i) { return g[i] * g[i]; }), share,
              found.output_sensitivity);
  }

  const AnalyzedModel& analyzed_;
  const ChannelGroups& groups_;
  const Workers& workers_;
  Names rounded_;
  ChannelStatistics found_;
};

}  // namespace

ChannelStatistics MeasureChannels(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                                  const Outputs& outputs, Metric metric, const Samples& samples,
                                  const Setting& setting) {
  // The backward graph needs only the scorer's seeds. Its weights follow from the forward runs.
  OutputStatistics statistics;
  Scorer scorer(outputs, metric, statistics);
  const Gradients gradients(analyzed, scorer, setting.workers);
  ChannelMeter meter(analyzed, groups, setting.workers);
  meter.MeasurePeaks(gradients, outputs, samples.First(setting.effort.most_channel_runs),
                     statistics);
  scorer = Scorer(outputs, metric, statistics);
  // A gradient sums over a channel's positions, so it needs far fewer runs than a peak does.
  const int runs = std::max(setting.effort.most_channel_runs / 8, 8);
  meter.MeasureSensitivities(gradients, GroupedByShape(samples.First(runs)), setting.seed);
  meter.EstimateBehindObstacles(gradients);
  return std::move(meter).Finish();
}

}  // namespace quantplan
