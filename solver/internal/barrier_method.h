// Finishes a signomial solve. A local GP leaves out the curvature of the sums that it condenses, so
// a series of them converges only linearly. This is Newton's method on the program itself, with
// that curvature: a primal-dual barrier method with a filter line search (Wachter and Biegler
// 2006). It needs no guess of the active set, which in engineering models is seldom of full rank.
#pragma once

#include "solver/internal/limits.h"
#include "solver/internal/signomial_summary.h"

namespace gp::internal {

// Starts from the point and the duals of a local GP that is nearly feasible. The larger the
// barrier's first weight, the fewer the steps, but the further it may stray. The status is kLocal,
// or kStalled if it gave up for any reason.
[[nodiscard]] SignomialSummary FinishByNewton(const SignomialProgram& program,
                                              const SignomialSummary& near, double first_barrier,
                                              const Limits& limits);

}  // namespace gp::internal
