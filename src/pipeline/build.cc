#include "src/pipeline/build.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/base/statistics.h"

namespace quantplan {
namespace {

// Scales that the user set by hand replace the planner's.
void ApplyEdits(const Structure& structure, const EditedScales& edits, Plan& plan) {
  for (const auto& [id, format] : plan.allocation()) {
    const auto edit = edits.find(structure.NameOf(id));
    if (edit == edits.end()) continue;
    const auto& [scales, zero_point] = edit->second;
    const size_t wanted = id.is_weight() ? plan.weights[id.index].scales.size() : 1;
    if (scales.size() != wanted)
      throw InputError("'{}' has {} scales in the plan, and needs {}", edit->first, scales.size(),
                       wanted);
    if (id.is_weight()) {
      plan.weights[id.index].scales = scales;
      plan.weights[id.index].edited = true;
    } else {
      Quantizer& quantizer = plan.grids[id.index].quantizer;
      quantizer = {quantizer.integers, scales[0], zero_point};
    }
  }
}

}  // namespace

CandidateBuilder::CandidateBuilder(const PlanningInputs& planning, const Measurement& measured,
                                   const Evaluator& runner)
    : forecast(std::bind_front(&Evaluator::Forecast, &runner)),
      certify(std::bind_front(&Evaluator::Certify, &runner)),
      rounds_to_improve(planning.setting().effort.RoundsToImprove(planning.analyzed)),
      inputs(&planning),
      measurement(&measured),
      evaluator(&runner),
      refits(planning.setting().effort.refit) {}

CandidateBuilder::CandidateBuilder(Judge forecaster, Judge certifier, int rounds)
    : forecast(std::move(forecaster)), certify(std::move(certifier)), rounds_to_improve(rounds) {}

Candidate CandidateBuilder::Build(Plan plan) {
  if (!inputs) return {std::move(plan)};
  const AnalyzedModel& analyzed = inputs->analyzed;
  ApplyEdits(analyzed.structure, inputs->edited_scales, plan);
  Candidate plain = RoundWeights(analyzed, *measurement, inputs->setting(), std::move(plan));
  Candidate refitted = plain;
  if (refits)
    Refit(analyzed, measurement->hessians, inputs->samples.calibration, inputs->setting(),
          refitted);
  SettleScales(analyzed, inputs->target, plain);
  SettleScales(analyzed, inputs->target, refitted);
  const auto layers_refitted =
      std::ranges::count(refitted.plan.weights, RoundingMethod::kRefitted, &WeightPlan::method);
  if (layers_refitted == 0) return refitted;

  // Each layer's own error fell. The whole model's can still rise, as it does in transformers.
  refits = !IsBetter(evaluator->CheckErrors(plain), evaluator->CheckErrors(refitted));
  return refits ? std::move(refitted) : std::move(plain);
}

}  // namespace quantplan
