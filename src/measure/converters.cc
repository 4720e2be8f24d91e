// An analog core converts the partial sum of each tile of a product. The noise of those conversions
// is taken to be white, so it costs its squared error times the mean squared gradient.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/measure/gradients.h"
#include "src/measure/measure.h"
#include "src/measure/trials.h"
#include "src/passes/weight_layout.h"
#include "src/quantize/patches.h"

namespace quantplan {
namespace {

constexpr int64_t kMostPositions = 1024;  // A run.

class TiledLayer {
 public:
  TiledLayer(const AnalyzedModel& analyzed, int index, const Target::Tiles& size)
      : analyzed_(analyzed),
        index_(index),
        layer_(analyzed.structure.layers[index]),
        weight_(analyzed.structure.weights[layer_.weight]),
        size_(size),
        exact_(ChannelRows(analyzed.model.constants.at(weight_.name), weight_.axis)),
        row_tiles_((exact_.columns - 1) / size.rows + 1),
        column_tiles_((exact_.rows - 1) / size.columns + 1),
        ranges_(row_tiles_ * column_tiles_),
        gradient_squares_(column_tiles_) {}

  void Add(const Gradients::Run& run, unsigned seed) {
    if (!run.values.contains(layer_.input)) return;
    PatchSample sample(analyzed_.NodeOf(layer_), weight_.shape);
    std::mt19937 random(seed);
    sample.AddRun(run.values.at(layer_.input).shape(), kMostPositions, random);
    const Matrix x =
        sample.Gather([&](int) -> const Tensor& { return run.values.at(layer_.input); });
    const int64_t per_group = exact_.rows / sample.groups();
    Matrix sums(exact_.rows, x.columns);
    for (int64_t r = 0; r < row_tiles_; ++r) {
      const int64_t first = r * size_.rows;
      const int64_t count = std::min<int64_t>(size_.rows, exact_.columns - first);
      for (int64_t g = 0; g < sample.groups(); ++g) {
        Multiply(exact_.View().Rows(g * per_group, per_group).Columns(first, count),
                 x.View().Rows(g * exact_.columns + first, count),
                 sums.View().Rows(g * per_group, per_group));
      }
      for (int64_t c = 0; c < column_tiles_; ++c)
        ranges_[r * column_tiles_ + c].Add(ColumnTile(sums, c));
    }
    ++runs_;
    const Tensors& probe = run.probes[0];
    if (!probe.contains(layer_.sum)) return;
    const Tensor& gradient = probe.at(layer_.sum);
    const Matrix g = sample.Gather([&](int) -> const Tensor& { return gradient; }, exact_.rows);
    // The ranges count the sampled positions alone, so the gradients stand for the others too.
    const double share =
        static_cast<double>(gradient.size()) / static_cast<double>(g.values.size());
    for (int64_t c = 0; c < column_tiles_; ++c) {
      const std::span<const float> own = ColumnTile(g, c);
      gradient_squares_[c] += share * Dot(own, own) / static_cast<double>(own.size());
    }
  }

  [[nodiscard]] ConverterProfile Conclude(const Setting& setting) const {
    ConverterProfile profile{index_,
                             std::max<int64_t>(1, layer_.macs / exact_.columns) * row_tiles_,
                             static_cast<int>(row_tiles_)};
    const Target converter = ConverterTarget();
    const Grid grid{.signed_storage = true};
    for (int64_t t = 0; t < std::ssize(ranges_); ++t) {
      std::vector<GridTrial> trials =
          ProposeGridTrials(ranges_[t], grid, {size_.adc_bits.begin(), size_.adc_bits.end()},
                            {converter, setting.effort});
      for (GridTrial& trial : trials) {
        trial.error =
            gradient_squares_[t % column_tiles_] / runs_ * SeenError(ranges_[t], trial.quantizer);
      }
      profile.tiles.push_back(ConcludeGrid(ranges_[t], grid, std::move(trials), converter));
      for (GridWidth& width : profile.tiles.back().widths) width.ranges = width.errors = {};
    }
    return profile;
  }

  [[nodiscard]] bool reached() const { return runs_ > 0; }

 private:
  [[nodiscard]] std::span<const float> ColumnTile(const Matrix& by_channel, int64_t tile) const {
    const int64_t first = tile * size_.columns;
    return {&by_channel.Row(first)[0],
            static_cast<size_t>(std::min<int64_t>(size_.columns, by_channel.rows - first) *
                                by_channel.columns)};
  }

  const AnalyzedModel& analyzed_;
  int index_;
  const Layer& layer_;
  const Weight& weight_;
  const Target::Tiles& size_;
  Matrix exact_;
  int64_t row_tiles_, column_tiles_;
  std::vector<Range> ranges_;
  std::vector<double> gradient_squares_;
  int runs_ = 0;
};

}  // namespace

std::vector<ConverterProfile> MeasureConverters(const AnalyzedModel& analyzed,
                                                const Gradients& gradients, const Samples& samples,
                                                const Setting& setting) {
  std::vector<TiledLayer> layers;
  for (int l = 0; const Layer& layer : analyzed.structure.layers) {
    if (HasPatches(analyzed.NodeOf(layer)) && gradients.Obstacle(layer.sum).empty()) {
      layers.emplace_back(analyzed, l, setting.target.tiles);
    }
    ++l;
  }
  const int count = static_cast<int>(layers.size());
  for (int i = 0; i < samples.size(); ++i) {
    setting.workers.Report("Measuring tiles", i, samples.size());
    const Gradients::Run run = gradients.Take(samples[i], 1, setting.seed * 65537 + i);
    setting.workers.For(count, [&](int l) { layers[l].Add(run, setting.seed + i * count + l); });
  }
  setting.workers.Report("Measuring tiles", samples.size(), samples.size());
  std::vector<ConverterProfile> profiles(count);
  setting.workers.For(count, [&](int l) {
    if (layers[l].reached()) profiles[l] = layers[l].Conclude(setting);
  });
  std::erase_if(profiles, [](const ConverterProfile& profile) { return profile.tiles.empty(); });
  return profiles;
}

}  // namespace quantplan
