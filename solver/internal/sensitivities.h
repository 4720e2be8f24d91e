#pragma once

#include "solver/internal/constants.h"
#include "solver/internal/signomial_solver.h"
#include "solver/internal/written_point.h"

namespace gp::internal {

// Fills all the sensitivities of a solved model, and its cost model.
//
// By the envelope theorem, the cost moves with anything as the objective does, plus each constraint
// times its multiplier. That holds for a term as written, whatever it was merged with, and the
// chain rule carries it through formulas. Where the arguments of a maximum tie, the multipliers of
// their helper rows say what share each has.
void AddSensitivities(const IndexedModel& model, const Constants& constants,
                      const Reduction& reduction, const SignomialSummary& summary,
                      const WrittenPoint& point, Solution& solution);

}  // namespace gp::internal
