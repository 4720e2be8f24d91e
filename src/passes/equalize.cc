#include "src/passes/equalize.h"

#include <algorithm>
#include <cmath>

#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// A channel that the samples barely excite is not trusted to stay small.
constexpr float kLargestGain = 16;

bool IsDepthwise(const Layer& layer, const Model& model, const Structure& structure) {
  return structure.weights[layer.weight].shape[1] == 1 &&
         model.graph.Producer(layer.product)->Int("group", 1) > 1;
}

// Calls use(input channel, weight) for every weight of a convolution.
template <typename Use>
void ForEachByInputChannel(const Tensor& weights, int64_t groups, Use use) {
  const Shape& shape = weights.shape();
  const int64_t taps = weights.size() / (shape[0] * shape[1]);
  for (int64_t i = 0; float& weight : weights.floats()) {
    const int64_t group = i / (taps * shape[1]) / (shape[0] / groups);
    use(group * shape[1] + i / taps % shape[1], weight);
    ++i;
  }
}

}  // namespace

std::vector<LayerPair> FindEqualizable(const Model& model, const Structure& structure,
                                       bool per_channel) {
  const auto eligible = [&](const Layer& layer) {
    return layer.op == "Conv" && structure.weights[layer.weight].layers.size() == 1 &&
           model.graph.Producer(layer.product)->Input(2) == layer.bias;
  };
  std::map<std::string, int> writer;
  std::vector<LayerPair> pairs;
  for (int i = 0; i < std::ssize(structure.layers); ++i) {
    const Layer& second = structure.layers[i];
    if (!eligible(second)) continue;
    if (!model.graph.Producer(second.output)->Is("Clip")) writer[second.output] = i;
    const auto first = writer.find(second.input);
    if (first == writer.end() || !model.SoleConsumer(second.input)) continue;
    if (!per_channel || IsDepthwise(second, model, structure) ||
        IsDepthwise(structure.layers[first->second], model, structure)) {
      pairs.push_back({first->second, i});
    }
  }
  return pairs;
}

void Equalize(const LayerPair& pair, const std::vector<float>& largest, bool per_channel,
              const Structure& structure, Model& model) {
  const Layer& first = structure.layers[pair.first];
  const Layer& second = structure.layers[pair.second];
  Tensor& w = model.constants.at(structure.weights[first.weight].name);
  Tensor& v = model.constants.at(structure.weights[second.weight].name);
  const int64_t groups = model.graph.Producer(second.product)->Int("group", 1);

  std::vector<float> gain(largest.size(), 1);  // 1 / s
  if (per_channel) {
    // A depthwise layer's own scales absorb s whole. A dense one's weights get less even as the
    // activation gets more so, and the two share the difficulty.
    const float share = IsDepthwise(second, model, structure) ? 1 : 0.5;
    const float top = std::ranges::max(largest);
    for (size_t c = 0; c < gain.size(); ++c) {
      if (largest[c] > 0) gain[c] = std::pow(std::min(top / largest[c], kLargestGain), share);
    }
  } else {
    // s = sqrt(|W_c| / |V_c|) gives channel c the same range in both layers (Nagel et al. 2019).
    std::vector<float> v_range(gain.size());
    ForEachByInputChannel(
        v, groups, [&](int64_t c, float x) { v_range[c] = std::max(v_range[c], std::abs(x)); });
    const Matrix rows = ChannelRows(w, 0);
    for (int64_t c = 0; c < rows.rows; ++c) {
      const float w_range = LargestMagnitude(rows.Row(c));
      if (w_range == 0 || v_range[c] == 0) continue;
      gain[c] = std::clamp(std::sqrt(v_range[c] / w_range), 1 / kLargestGain, kLargestGain);
    }
  }
  w = ScaleChannels(w, 0, gain);
  if (!first.bias.empty()) {
    model.constants.at(first.bias) = ScaleChannels(model.constants.at(first.bias), 0, gain);
  }
  v = v.Clone();
  ForEachByInputChannel(v, groups, [&](int64_t c, float& x) { x /= gain[c]; });
}

}  // namespace quantplan
