// The final integers of a plan, as files hold them.
#pragma once

#include <string>
#include <vector>

#include "src/plan/plan.h"
#include "src/quantize/round_weights.h"

namespace quantplan {

// The final values of the layers' constants, by name, in the shapes that the model has them in.
struct Parameters {
  // The integers of each quantized weight. Those that stay float are left out.
  std::map<std::string, std::vector<int32_t>> weights;
  // Every bias: int32 or int64 where BiasScales has scales for it, else float.
  Tensors biases;
};

Parameters CollectParameters(const Model& model, const Structure& structure, const Plan& plan,
                             const Target& target, const std::vector<RoundedWeights>& rounded);

// The narrowest of ONNX's types that holds integers of a width, and has at least `least` bits.
Type StorageType(int bits, bool is_signed, int least = 8);
// A bias's values. `scales` has one for each, one for all, or none if they are float.
Tensor Dequantized(const Tensor& bias, const std::vector<float>& scales);

// A weight's integers, in the model's shape, times their scales.
Tensor DequantizedWeight(const Weight& weight, const NumberFormat& format, const Tensor& codes,
                         const std::vector<float>& scales);

// Each weight at its own width, in the plan's order, each starting on a new byte.
std::string PackedWeights(const Model& model, const Structure& structure, const Plan& plan,
                          const Parameters& parameters);

}  // namespace quantplan
