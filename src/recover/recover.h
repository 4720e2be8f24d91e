#pragma once

#include <vector>

#include "src/measure/measure.h"
#include "src/plan/plan.h"

namespace quantplan {

// A plan together with the integers that carry it out.
struct Candidate {
  Plan plan;
  std::vector<RoundedWeights> rounded;  // For each weight; empty for one that stays float.
};

// Takes each weight's rounding from the measurement, and makes it keep the target's rules.
Candidate RoundWeights(const AnalyzedModel& analyzed, const Measurement& measurement,
                       const Setting& setting, Plan plan);

// Writes the final scales of the weights and the biases into the plan.
void SettleScales(const AnalyzedModel& analyzed, const Target& target, Candidate& candidate);

// A layer's bias with its correction. Empty if it has none.
std::vector<float> CorrectedBias(const Model& model, const Layer& layer,
                                 const RoundedWeights& rounded);

// Raises the scale of each channel that would break one of the target's rules, or is finer than the
// plan's stretch allows, and rounds that channel again. Returns the rules that raised any.
std::vector<RuleLoad> Legalize(const AnalyzedModel& analyzed, const Target& target,
                               const Plan& plan, int weight, RoundedWeights& rounded);

// In the order of execution, fits each layer from its quantized inputs to its float outputs, and
// rounds it again. Keeps the result where it is better beyond chance on the check samples. Tied
// tables and decoders are left as they are.
void Refit(const AnalyzedModel& analyzed, const std::vector<LayerHessian>& hessians,
           const Calibration& calibration, const Setting& setting, Candidate& candidate);

}  // namespace quantplan
