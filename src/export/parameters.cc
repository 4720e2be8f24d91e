#include "src/export/parameters.h"

#include <algorithm>
#include <cmath>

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
    Tensor& values = parameters.biases[layer.bias];
    values = Tensor::Floats({std::ssize(bias)}, bias);
    if (scales.empty()) continue;
    std::vector<int64_t> codes;
    codes.reserve(bias.size());
    for (size_t c = 0; c < bias.size(); ++c) {
      codes.push_back(
          static_cast<int64_t>(Round(bias[c] / scales[c % scales.size()], target.rounding)));
    }
    values = Tensor::Int64s(codes).Cast(plan.biases.at(layer.bias).bits > 32 ? Type::kInt64
                                                                             : Type::kInt32);
  }
  return parameters;
}

Type StorageType(int bits, bool is_signed, int least) {
  bits = std::max(bits, least);
  if (bits <= 4) return is_signed ? Type::kInt4 : Type::kUint4;
  if (bits <= 8) return is_signed ? Type::kInt8 : Type::kUint8;
  if (bits <= 16) return is_signed ? Type::kInt16 : Type::kUint16;
  if (bits <= 32) return is_signed ? Type::kInt32 : Type::kUint32;
  return Type::kInt64;
}

Tensor Dequantized(const Tensor& bias, const std::vector<float>& scales) {
  if (scales.empty()) return bias;
  const Tensor values = bias.Cast(Type::kFloat);
  for (size_t c = 0; float& value : values.floats()) value *= scales[c++ % scales.size()];
  return values;
}

Tensor DequantizedWeight(const Weight& weight, const NumberFormat& format, const Tensor& codes,
                         const std::vector<float>& scales) {
  const Matrix rows = ChannelRows(codes.Cast(Type::kFloat), weight.axis);
  RoundedWeights rounded{
      {rows.values.begin(), rows.values.end()}, scales, {}, BlocksOf(weight, format)};
  if (scales.size() == 1) rounded.scales.resize(rows.rows, scales[0]);
  return rounded.Dequantized(weight);
}

std::string PackedWeights(const Model& model, const Structure& structure, const Plan& plan,
                          const Parameters& parameters) {
  std::string bytes;
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const std::string& name = structure.weights[w].name;
    const NumberFormat& format = plan.weights[w].format;
    if (format.is_float()) {
      bytes += model.constants.at(name).bytes();
    } else {
      std::ranges::copy(format.codec->pack(parameters.weights.at(name), format.bits),
                        std::back_inserter(bytes));
    }
  }
  return bytes;
}

}  // namespace quantplan
