#include <algorithm>
#include <mutex>

#include "src/measure/measure.h"
#include "src/measure/survey.h"

#include "src/passes/equalize.h"

namespace quantplan {
namespace {

constexpr int kRangeRuns = 64;
// Two estimates of one error differ by about this much by chance.
constexpr double kClearGain = 0.8;

// For each pair, the largest magnitude of each channel between its layers.
std::vector<std::vector<float>> ChannelPeaks(const Subject& subject,
                                             const std::vector<LayerPair>& pairs,
                                             const Samples& samples, const Workers& workers) {
  Names tensors;
  for (const LayerPair& pair : pairs)
    tensors.push_back(subject.structure.layers[pair.first].output);
  const Session session = Expose(subject.model, tensors);
  std::vector<std::vector<float>> peaks(pairs.size());
  std::mutex mutex;
  workers.For(samples.size(), [&](int run) {
    const Tensors values = session.Run(samples[run]);
    const std::scoped_lock lock(mutex);
    for (size_t p = 0; p < pairs.size(); ++p) {
      const Tensor& tensor = values.at(tensors[p]);
      const int64_t channels = tensor.shape()[1];
      const int64_t plane = tensor.size() / (tensor.shape()[0] * channels);
      peaks[p].resize(channels);
      for (int64_t i = 0; i < tensor.shape()[0] * channels; ++i) {
        float& peak = peaks[p][i % channels];
        peak = std::max(peak, LargestMagnitude(tensor.floats().subspan(i * plane, plane)));
      }
    }
  });
  return peaks;
}

// The errors of the tensors that each pair changes, added up.
std::vector<double> PairErrors(const Subject& subject, const Profile& profile,
                               const std::vector<LayerPair>& pairs) {
  std::vector<double> errors;
  for (const LayerPair& pair : pairs) {
    const Layer& first = subject.structure.layers[pair.first];
    const Layer& second = subject.structure.layers[pair.second];
    // Scales for each channel make the first layer's rounding the same either way.
    const bool first_changes = profile.weights[first.weight].widths[0].scales.size() == 1;
    errors.push_back(profile.grids[second.input_grid].widths[0].error +
                     profile.weights[second.weight].widths[0].error +
                     (first_changes ? profile.weights[first.weight].widths[0].error : 0));
  }
  return errors;
}

}  // namespace

int TryEqualizing(Subject& subject, const Outputs& outputs, Metric metric, int weight_bits,
                  int activation_bits, const Calibration& calibration, const Setting& setting) {
  const Structure& structure = subject.structure;
  const bool per_channel = setting.target.per_channel;
  const std::vector<LayerPair> pairs = FindEqualizable(subject.model, structure, per_channel);
  if (pairs.empty()) return 0;
  const Calibration few{calibration.fit.First(kRangeRuns), calibration.check};
  setting.workers.Report("Equalising channels", 0, 2);
  const auto peaks = ChannelPeaks(subject, pairs, calibration.fit, setting.workers);

  const Setting quick{setting.target, FindEffort("fast"), setting.seed, {setting.workers.threads}};
  const WantedWidths widths{{structure.weights.size(), {weight_bits}},
                            {structure.grids.size(), {activation_bits}}};
  const auto errors = [&](const Subject& variant) {
    return PairErrors(variant, Measure(variant, outputs, metric, widths, few, quick).profile,
                      pairs);
  };
  Subject equalized = subject;
  for (size_t p = 0; p < pairs.size(); ++p)
    Equalize(pairs[p], peaks[p], per_channel, structure, equalized.model);
  const std::vector<double> before = errors(subject);
  setting.workers.Report("Equalising channels", 1, 2);
  const std::vector<double> after = errors(equalized);
  setting.workers.Report("Equalising channels", 2, 2);

  int kept = 0;
  for (size_t p = 0; p < pairs.size(); ++p) {
    if (after[p] >= kClearGain * before[p]) continue;
    Equalize(pairs[p], peaks[p], per_channel, structure, subject.model);
    ++kept;
  }
  return kept;
}

}  // namespace quantplan
