#pragma once

#include <vector>

#include "src/measure/measure.h"
#include "src/plan/plan.h"

namespace quantplan {

// The final integers of each weight; empty for one that stays float. Writes their scales and their
// method into the plan. `error` runs a whole model: a refit that each layer's own error favours is
// still dropped if it raises that.
std::vector<RoundedWeights> Recover(
    const AnalyzedModel& analyzed, const Measurement& measurement, const Calibration& calibration,
    const Setting& setting, Plan& plan,
    const std::function<double(const Plan&, const std::vector<RoundedWeights>&)>& error = {});

// A layer's bias with its correction. Empty if it has none.
std::vector<float> CorrectedBias(const Model& model, const Layer& layer,
                                 const RoundedWeights& rounded);

// Raises the scale of each channel that would break one of the target's rules, or is finer than the
// plan's stretch allows, and rounds that channel again. Returns the rules that raised any.
std::vector<RuleLoad> Legalize(const AnalyzedModel& analyzed, const Target& target,
                               const Plan& plan, int weight, RoundedWeights& rounded);

// In the order of execution, fits each layer from its quantized inputs to its float outputs, and
// rounds it again. Keeps the result where it does better on the check samples.
void Refit(const AnalyzedModel& analyzed, const std::vector<LayerHessian>& hessians,
           const Calibration& calibration, const Setting& setting, Plan& plan,
           std::vector<RoundedWeights>& rounded);

}  // namespace quantplan
