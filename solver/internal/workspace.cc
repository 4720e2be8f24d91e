#include "solver/internal/workspace.h"

#include <algorithm>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/diagnose.h"
#include "solver/internal/interior_point.h"
#include "solver/internal/presolve.h"
#include "solver/internal/signed_log.h"

namespace gp::internal {
namespace {

// A warm start that needs more than this was no help.
constexpr int kWarmIterations = 30;

// Nothing holds back a variable that only the cost depends on.
bool HasUnconstrainedCost(const StandardForm& form) {
  Vector cost = form.cost;
  for (const int j : form.exponents.column) cost[j] = 0;
  return LargestMagnitude(cost) > 0;
}

// Along a direction that costs nothing, the iterates can drift until x is no longer a double. This
// looks for an optimum inside a box, which counts if the box does not press on it.
void BringIntoRange(const Program& program, const Limits& limits, Summary& summary) {
  Program boxed = program;
  for (int j = 0; j < program.variable_count; ++j) {
    for (const double sign : {-1, 1}) boxed.inequalities.push_back({{-kLargestLog, {{j, sign}}}});
  }
  Summary inside = Workspace().Optimize(boxed, limits);
  summary.iterations = inside.iterations += summary.iterations;
  const Vector pressures(inside.duals.begin() + std::ssize(program.inequalities),
                         inside.duals.end());
  const double pressure = LargestMagnitude(pressures) * kLargestLog;
  if (inside.status != Status::kOptimal || pressure > limits.options().tolerance) return;
  inside.duals.resize(program.inequalities.size());
  summary = std::move(inside);
}

// The analysis and the solution of the program before are kept if the new one has its pattern.
void Adopt(StandardForm form, Workspace& workspace) {
  if (!form.HasPatternOf(workspace.form)) {
    workspace.system.reset();
    workspace.solution.reset();
  }
  workspace.form = std::move(form);
  const bool will_iterate = workspace.form.variables() > 0 && !HasUnconstrainedCost(workspace.form);
  if (will_iterate && !workspace.system) workspace.system.emplace(workspace.form);
}

Outcome Iterate(Workspace& workspace, const Limits& limits) {
  const int allowed = limits.options().max_iterations;
  Outcome best;
  int used = 0;
  const auto attempt = [&](const Strategy& strategy) {
    Outcome outcome = FollowCentralPath(workspace.form, *workspace.system, strategy, limits);
    used += outcome.iterations;
    best.status = outcome.status;
    if (best.point.y.empty() || outcome.errors.Worst() < best.errors.Worst()) {
      best = std::move(outcome);
    }
    best.iterations = used;
  };
  if (workspace.solution) {
    attempt({std::min(allowed, kWarmIterations), &*workspace.solution});
    if (best.status == Status::kOptimal || IsInterruption(best.status)) return best;
  }
  attempt({allowed - used});
  if (best.status == Status::kStalled) {
    attempt({.max_iterations = allowed - used, .cautious = true});
    if (best.status == Status::kIterationLimit) best.status = Status::kStalled;
  }
  return best;
}

}  // namespace

Summary Workspace::Optimize(const Program& program, const Limits& limits) {
  Summary summary;
  summary.log_x.resize(std::max(program.variable_count, 0));
  summary.duals.resize(program.inequalities.size());
  summary.equality_duals.resize(program.equalities.size());
  std::optional<Presolve> presolve;
  const std::optional<Status> interruption = Interruptible(limits, [&] {
    presolve.emplace(program, limits.options().tolerance);
    if (!presolve->infeasible()) Adopt(presolve->Reduce(), *this);
  });
  if (interruption || presolve->infeasible()) {
    summary.status = interruption.value_or(Status::kInfeasible);
    return summary;
  }

  Outcome outcome{.status = Status::kOptimal, .errors = {0, 0, 0}};
  if (HasUnconstrainedCost(form)) {
    outcome.status = Status::kUnbounded;
  } else if (form.variables() > 0) {
    outcome = Iterate(*this, limits);
  }
  summary.status = outcome.status;
  summary.iterations = outcome.iterations;
  if (summary.status == Status::kInfeasible || summary.status == Status::kUnbounded) return summary;
  summary.primal_residual = outcome.errors.primal;
  summary.dual_residual = outcome.errors.dual;
  summary.gap = outcome.errors.gap;
  presolve->Restore(outcome.point, summary);
  if (summary.status == Status::kOptimal) solution = std::move(outcome.point);
  return summary;
}

Summary Workspace::Solve(const Program& program, const Limits& limits) {
  Summary summary = Optimize(program, limits);
  if (summary.status == Status::kOptimal && LargestMagnitude(summary.log_x) > kLargestLog) {
    solution.reset();
    BringIntoRange(program, limits, summary);
  }
  const bool in_doubt = summary.status == Status::kInfeasible ||
                        summary.status == Status::kUnbounded || summary.status == Status::kStalled;
  return in_doubt ? Diagnose(program, std::move(summary), limits) : summary;
}

}  // namespace gp::internal
