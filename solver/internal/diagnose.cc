#include "solver/internal/diagnose.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "solver/internal/signomial_program.h"
#include "solver/internal/workspace.h"

namespace gp::internal {
namespace {

// Duals and ray entries below this share of the largest are the interior point's residue.
constexpr double kNegligible = 1e-6;

// minimize prod s  subject to  f_i <= s_i,  m_j = s_j / s'_j,  s >= 1. Always has a solution. The
// slacks follow the variables, in the order of their rows.
Program LeastRelaxation(const Program& program) {
  Program relaxed = program;
  relaxed.objective = {Term{}};
  const auto new_slack = [&] {
    const int slack = relaxed.variable_count++;
    relaxed.objective[0].powers.push_back({slack, 1});
    relaxed.inequalities.push_back({Term{0, {{slack, -1}}}});
    return slack;
  };
  for (std::size_t i = 0; i < program.inequalities.size(); ++i) {
    const int slack = new_slack();
    for (Term& term : relaxed.inequalities[i]) term.powers.push_back({slack, -1});
  }
  for (Term& term : relaxed.equalities) {
    term.powers.push_back({new_slack(), -1});
    term.powers.push_back({new_slack(), 1});
  }
  return relaxed;
}

// The direction d of least 1-norm along which no term grows and each of the objective's falls.
// The least norm leaves out the variables that need not move.
Program ShortestRay(const Program& program) {
  const int n = program.variable_count;
  Program ray{.variable_count = 2 * n, .objective = {Term{}}};
  for (int j = 0; j < n; ++j) {
    ray.objective[0].powers.push_back({n + j, 1});
    for (const double sign : {-1, 1}) {
      ray.inequalities.push_back({Term{0, {{j, sign}, {n + j, -1}}}});
    }
  }
  for (const Term& term : program.objective) ray.inequalities.push_back({Term{1, term.powers}});
  for (const auto& row : program.inequalities) {
    for (const Term& term : row) ray.inequalities.push_back({Term{0, term.powers}});
  }
  for (const Term& term : program.equalities) ray.equalities.push_back({0, term.powers});
  return ray;
}

// Every row, with its slack in the least relaxation.
std::vector<Conflict> Relaxations(const Program& program, const Summary& relaxed) {
  std::vector<Conflict> rows;
  rows.reserve(program.inequalities.size() + program.equalities.size());
  auto slack = relaxed.log_x.begin() + program.variable_count;
  for (int i = 0; i < std::ssize(program.inequalities); ++i) {
    rows.push_back({false, i, std::max(*slack++, 0.0)});
  }
  for (int j = 0; j < std::ssize(program.equalities); ++j, slack += 2) {
    rows.push_back({true, j, slack[0] - slack[1]});
  }
  return rows;
}

Summary WithoutSolution(const Program& program, Status status, int iterations) {
  return {.status = status,
          .log_x = Vector(program.variable_count),
          .duals = Vector(program.inequalities.size()),
          .equality_duals = Vector(program.equalities.size()),
          .iterations = iterations};
}

Summary Infeasible(const Program& program, const Summary& relaxed, double tolerance,
                   int iterations) {
  Summary summary = WithoutSolution(program, Status::kInfeasible, iterations);
  std::copy_n(relaxed.log_x.begin(), program.variable_count, summary.log_x.begin());
  for (Conflict row : Relaxations(program, relaxed)) {
    const double dual = (row.equality ? relaxed.equality_duals : relaxed.duals)[row.index];
    // A row that moves has a dual of 1, so there is no other scale to allow for.
    if (std::abs(dual) < kNegligible) continue;
    if (std::abs(dual) < 0.99 || std::abs(row.log_relaxation) < tolerance / 100)
      row.log_relaxation = 0;
    (row.equality ? summary.equality_duals : summary.duals)[row.index] = dual;
    summary.conflicts.push_back(row);
  }
  return summary;
}

Summary Unbounded(const Program& program, const Summary& feasible, const Summary& ray,
                  int iterations) {
  Summary summary = WithoutSolution(program, Status::kUnbounded, iterations);
  summary.log_cost = -INFINITY;
  std::copy_n(feasible.log_x.begin(), program.variable_count, summary.log_x.begin());
  summary.ray.assign(ray.log_x.begin(), ray.log_x.begin() + program.variable_count);
  const double largest = LargestMagnitude(summary.ray);
  for (double& entry : summary.ray) {
    entry = std::abs(entry) < kNegligible * largest ? 0 : entry / largest;
  }
  return summary;
}

// Opens an interior, of a width within the tolerance, around the least relaxation.
Program Widened(Program program, const Summary& relaxed, double width) {
  for (const Conflict& row : Relaxations(program, relaxed)) {
    if (row.equality) {
      program.equalities[row.index].log_coefficient -= row.log_relaxation;
      continue;
    }
    for (Term& term : program.inequalities[row.index]) {
      term.log_coefficient -= row.log_relaxation + width;
    }
  }
  return program;
}

// A row with a dual in a relaxation of zero is tight at every feasible point. A sum is strictly
// convex in its terms, so each of them is constant there, and can be held by an equality instead.
Program Pinned(Program program, const Summary& relaxed) {
  for (std::size_t i = 0; i < program.inequalities.size(); ++i) {
    if (relaxed.duals[i] < kNegligible) continue;
    for (const Term& term : std::exchange(program.inequalities[i], {})) {
      program.equalities.push_back(term);
    }
  }
  for (Term& term : program.equalities) term.log_coefficient -= LogValue(term, relaxed.log_x);
  return program;
}

// No finite duals exist for the pinned rows, so they keep the large ones of the widened program.
Summary WithPinnedPoint(Summary widened, const Summary& pinned, const Summary& relaxed) {
  widened.log_x = pinned.log_x;
  widened.log_cost = pinned.log_cost;
  for (std::size_t i = 0; i < widened.duals.size(); ++i) {
    if (relaxed.duals[i] < kNegligible) widened.duals[i] = pinned.duals[i];
  }
  return widened;
}

}  // namespace

Summary Diagnose(const Program& program, Summary summary, const Limits& limits) {
  const double tolerance = limits.options().tolerance;
  const auto optimize = [&](const Program& auxiliary) {
    Summary result = Workspace().Optimize(auxiliary, limits);
    summary.iterations += result.iterations;
    return result;
  };
  const auto give_up = [&](Status cause) {
    const bool limited = IsInterruption(cause) || cause == Status::kIterationLimit;
    summary.status = limited ? cause : Status::kStalled;
    return summary;
  };

  const Summary relaxed = optimize(LeastRelaxation(program));
  if (relaxed.status != Status::kOptimal) return give_up(relaxed.status);
  if (relaxed.log_cost > tolerance / 2 + relaxed.gap) {
    return Infeasible(program, relaxed, tolerance, summary.iterations);
  }
  if (summary.status != Status::kInfeasible && !program.objective.empty()) {
    const Summary ray = optimize(ShortestRay(program));
    if (ray.status == Status::kOptimal) return Unbounded(program, relaxed, ray, summary.iterations);
  }
  Summary widened = optimize(Widened(program, relaxed, tolerance / 4));
  widened.primal_residual += std::max(relaxed.log_cost, 0.0) + tolerance / 4;
  if (widened.status != Status::kOptimal || widened.primal_residual > tolerance) {
    return give_up(widened.status);
  }
  // Where two rows only touch, the cost moves by the square root of the width.
  const double gain = std::reduce(widened.duals.begin(), widened.duals.end()) * tolerance / 4;
  if (gain > 100 * tolerance) {
    const Summary pinned = optimize(Pinned(program, relaxed));
    if (pinned.status != Status::kOptimal || pinned.log_cost > widened.log_cost + 10 * gain) {
      return give_up(pinned.status);
    }
    widened = WithPinnedPoint(std::move(widened), pinned, relaxed);
  }
  widened.iterations = summary.iterations;
  return widened;
}

}  // namespace gp::internal
