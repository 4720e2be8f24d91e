// The files that a plan comes with.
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

// The model with QuantizeLinear and DequantizeLinear around each quantized tensor. Its inputs and
// outputs keep their names and types. Weights that could saturate are stored unsigned, so that
// every processor computes the same, unless `keeps_signs`.
Model ToQdq(const Model& model, const Structure& structure, const Plan& plan,
            const Parameters& parameters, bool keeps_signs = false);

// Takes the Q off each input of such a model and the DQ off each output, where they have one.
Model WithIntegerPorts(Model model);

// Replaces each layer that has converters by its tiles, whose partial sums are clipped and rounded.
// Returns, for each of the plan's converters and each row of tiles, the sums before and after.
using TileTensors = std::vector<std::vector<std::pair<std::string, std::string>>>;
TileTensors SplitIntoTiles(const Structure& structure, const Plan& plan, Model& model);
// For each tile, histograms of its sums on these samples, before and after its converter.
std::string TileHistograms(const Model& model, const Structure& structure, const Plan& plan,
                           const Parameters& parameters, const Samples& samples);

// One for each layer of a model that ToQdq made.
std::vector<Kernel> FindKernels(const Model& quantized, const Structure& structure);

// The narrowest of ONNX's types that holds integers of a width, and has at least `least` bits.
Type StorageType(int bits, bool is_signed, int least = 8);
// A weight's scales, shaped as DequantizeLinear takes them.
Tensor ScaleTensor(const Weight& weight, const WeightPlan& planned);
// A bias's values. `scales` has one for each, one for all, or none if they are float.
Tensor Dequantized(const Tensor& bias, const std::vector<float>& scales);

// Each weight at its own width, in the plan's order, each starting on a new byte.
std::string PackedWeights(const Model& model, const Structure& structure, const Plan& plan,
                          const Parameters& parameters);

std::string PlanJson(const Profile& profile, const Plan& plan);
// The part of that which fixes the quantized model, and which does not vary from run to run.
std::string TensorsJson(const Profile& profile, const Plan& plan);
std::string FrontierJson(const Profile& profile, const std::vector<Plan>& plans, Quantity size);
std::string FrontierCsv(const Profile& profile, const std::vector<Plan>& plans);

// A page that needs nothing but itself.
std::string ReportHtml(const Profile& profile, const Plan& plan);

}  // namespace quantplan
