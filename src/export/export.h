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
  // Every bias: int32 where BiasScales has scales for it, else float.
  Tensors biases;
};

Parameters CollectParameters(const Model& model, const Structure& structure, const Plan& plan,
                             const Target& target, const std::vector<RoundedWeights>& rounded);

// The model with QuantizeLinear and DequantizeLinear around each quantized tensor. Its inputs and
// outputs keep their names and types.
Model ToQdq(const Model& model, const Structure& structure, const Plan& plan,
            const Parameters& parameters);

std::string WeightsNpz(const Structure& structure, const Plan& plan, const Parameters& parameters);

// Each weight at its own width, in the plan's order, each starting on a new byte.
std::string PackedWeights(const Model& model, const Structure& structure, const Plan& plan,
                          const Parameters& parameters);

std::string PlanJson(const Profile& profile, const Plan& plan);
std::string FrontierJson(const Profile& profile, const std::vector<Plan>& plans, Quantity size);
std::string FrontierCsv(const Profile& profile, const std::vector<Plan>& plans);

// A page that needs nothing but itself.
std::string ReportHtml(const Profile& profile, const Plan& plan);

}  // namespace quantplan
