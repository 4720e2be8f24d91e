#include "src/measure/earlier_factors.h"

#include <algorithm>

namespace quantplan {
namespace {

// Outliers were divided by a Mul, whose constant is still there.
void ReadMultiplier(const Node& stored_layer, const Model& stored, const std::vector<int>& inputs,
                    std::vector<float>& factors) {
  const Node* before = stored.graph.Producer(stored_layer.inputs[0]);
  if (!before || !before->Is("Mul") || before->Input(1).find(kSmoothingSuffix) == std::string::npos)
    return;
  const Tensor* inverse = stored.Constant(before->inputs[1]);
  if (!inverse || inverse->type() != Type::kFloat || inverse->size() != std::ssize(inputs)) return;
  for (size_t c = 0; c < inputs.size(); ++c) {
    if (inputs[c] != kNone && inverse->floats()[c] > 0)
      factors[inputs[c]] = 1 / inverse->floats()[c];
  }
}

// The stored weights are w s_input / s_output, rounded. Least squares gives each s_output.
void FitOutputs(const LayerBlocks& blocks, const Tensor& source, const Tensor& stored,
                const ChannelGroups::LayerSides& sides, std::vector<float>& factors) {
  constexpr double kLargestEarlierFactor = 16;
  const std::vector<float> read = FactorsOf(sides.inputs, factors, blocks.count * blocks.inputs);
  std::vector<double> squares(sides.outputs.size()), products(sides.outputs.size());
  const float* rounded = stored.floats().data();
  blocks.ForEach(source, [&](int64_t output, int64_t input, std::span<const float> taps) {
    for (const float tap : taps) {
      const double scaled = tap * read[input];
      squares[output] += scaled * scaled;
      products[output] += scaled * *rounded++;
    }
  });
  for (size_t o = 0; o < squares.size(); ++o) {
    if (sides.outputs[o] == kNone || !(products[o] > 0)) continue;
    factors[sides.outputs[o]] = static_cast<float>(
        std::clamp(squares[o] / products[o], 1 / kLargestEarlierFactor, kLargestEarlierFactor));
  }
}

}  // namespace

std::vector<float> EarlierFactors(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                                  const Model& stored) {
  std::vector<float> factors(groups.count, 1);
  for (size_t l = 0; l < groups.layers.size(); ++l) {
    const Layer& layer = analyzed.structure.layers[l];
    const Weight& weight = analyzed.structure.weights[layer.weight];
    const Node* node = stored.graph.Producer(layer.product);
    const Tensor* values = stored.Constant(weight.name);
    if (!node || !values || values->type() != Type::kFloat || values->shape() != weight.shape)
      continue;
    ReadMultiplier(*node, stored, groups.layers[l].inputs, factors);
    // Only pairs of convolutions were equalised.
    const Node* next = analyzed.model.SoleConsumer(layer.output);
    if (layer.op != "Conv" || !next || !next->Is("Conv") || groups.layers[l].outputs.empty())
      continue;
    FitOutputs({analyzed.NodeOf(layer), weight}, analyzed.model.constants.at(weight.name), *values,
               groups.layers[l], factors);
  }
  return factors;
}

}  // namespace quantplan
