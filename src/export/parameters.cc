#include <algorithm>
#include <cmath>

#include "src/data/npy.h"
#include "src/export/export.h"
#include "src/passes/weight_layout.h"
#include "src/recover/recover.h"

namespace quantplan {

Parameters CollectParameters(const Model& model, const Structure& structure, const Plan& plan,
                             const Target& target, const std::vector<RoundedWeights>& rounded) {
  Parameters parameters;
  for (size_t w = 0; w < rounded.size(); ++w) {
    if (plan.weights[w].is_float()) continue;
    const Weight& weight = structure.weights[w];
    const std::vector<int16_t> codes = FromChannelRows(rounded[w].codes, weight.shape, weight.axis);
    parameters.weights[weight.name].assign(codes.begin(), codes.end());
  }
  for (const Layer& layer : structure.layers) {
    if (layer.bias.empty()) continue;
    const std::vector<float> bias = CorrectedBias(model, layer, rounded[layer.weight]);
    const std::vector<float> scales = BiasScales(layer, plan);
    std::vector<int32_t> codes;
    for (size_t c = 0; c < bias.size() && !scales.empty(); ++c) {
      codes.push_back(
          static_cast<int32_t>(Round(bias[c] / scales[c % scales.size()], target.rounding)));
    }
    const Shape shape = {std::ssize(bias)};
    parameters.biases[layer.bias] =
        scales.empty() ? Tensor::Floats(shape, bias) : Tensor::Integers(Type::kInt32, shape, codes);
  }
  return parameters;
}

std::string WeightsNpz(const Structure& structure, const Plan& plan, const Parameters& parameters) {
  Tensors arrays = {{"format", Tensor::Int64s({1})}};
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    if (plan.weights[w].is_float()) continue;
    const Weight& weight = structure.weights[w];
    arrays["weight/" + weight.name] =
        Tensor::Integers(plan.weights[w].bits <= 8 ? Type::kInt8 : Type::kInt16, weight.shape,
                         parameters.weights.at(weight.name));
  }
  for (const auto& [name, bias] : parameters.biases) arrays["bias/" + name] = bias;
  return WriteNpz(arrays);
}

std::string PackedWeights(const Model& model, const Structure& structure, const Plan& plan,
                          const Parameters& parameters) {
  std::string bytes;
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const std::string& name = structure.weights[w].name;
    if (plan.weights[w].is_float()) {
      bytes += model.constants.at(name).bytes();
    } else {
      std::ranges::copy(Pack(parameters.weights.at(name), plan.weights[w].bits),
                        std::back_inserter(bytes));
    }
  }
  return bytes;
}

}  // namespace quantplan
