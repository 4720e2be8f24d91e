#include <algorithm>
#include <cmath>

#include "src/passes/channel_groups.h"
#include "src/passes/weight_layout.h"

namespace quantplan {

LayerBlocks::LayerBlocks(const Node& node, const Weight& weight)
    : count(node.Int("group", 1)),
      taps(weight.elements() / (weight.shape[0] * weight.shape[1])),
      outputs_first_(weight.axis == 0) {
  outputs = weight.shape[0] / count;
  inputs = weight.shape[1];
  if (!outputs_first_) std::swap(outputs, inputs);
}

int InputChannelAxis(const Node& layer, int rank) {
  if (layer.Is("Gemm") && layer.Int("transA", 0) != 0) return 0;
  return OutputChannelAxis(layer, rank);
}

int OutputChannelAxis(const Node& layer, int rank) { return layer.Is("MatMul") ? rank - 1 : 1; }

std::vector<float> FactorsOf(const std::vector<int>& groups, const std::vector<float>& factors,
                             int64_t channels) {
  std::vector<float> own(channels, 1);
  for (size_t c = 0; c < groups.size(); ++c) {
    if (groups[c] != kNone) own[c] = factors[groups[c]];
  }
  return own;
}

void RescaleChannels(const ChannelGroups& groups, const std::vector<float>& factors,
                     const Structure& structure, Model& model, Trace& trace) {
  for (size_t l = 0; l < structure.layers.size(); ++l) {
    const auto& [inputs, outputs] = groups.layers[l];
    if (inputs.empty() && outputs.empty()) continue;
    const Layer& layer = structure.layers[l];
    const Weight& weight = structure.weights[layer.weight];
    const LayerBlocks blocks(*model.graph.Producer(layer.product), weight);
    const std::vector<float> read = FactorsOf(inputs, factors, blocks.count * blocks.inputs);
    const std::vector<float> written = FactorsOf(outputs, factors, blocks.count * blocks.outputs);
    Tensor& values = model.constants.at(weight.name);
    values = values.Clone();
    blocks.ForEach(values, [&](int64_t output, int64_t input, std::span<float> taps) {
      for (float& tap : taps) tap *= read[input] / written[output];
    });
  }
  for (const auto& [name, channels, power] : groups.constants) {
    std::vector<float> own = FactorsOf(channels.groups, factors, std::ssize(channels.groups));
    for (float& factor : own) factor = std::pow(factor, static_cast<float>(power));
    model.constants.at(name) = ScaleChannels(model.constants.at(name), channels.axis, own);
  }
  if (groups.multiplied.empty()) return;
  std::vector<std::vector<float>> divisors;
  for (const FloatSource& source : groups.multiplied) {
    const std::vector<int>& own = groups.tensors.at(source.tensor).groups;
    divisors.push_back(FactorsOf(own, factors, std::ssize(own)));
  }
  DetachReaders(groups.multiplied, divisors, model, trace);
}

}  // namespace quantplan
