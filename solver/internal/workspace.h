#pragma once

#include <optional>

#include "solver/internal/limits.h"
#include "solver/internal/newton_system.h"
#include "solver/internal/standard_form.h"
#include "solver/solve.h"

namespace gp::internal {

// What one solve leaves for the next: the analysis, and a point to start near.
struct Workspace {
  Workspace() = default;
  // `system` refers to `form`.
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // Presolves and iterates. kInfeasible and kUnbounded come without evidence, and unconfirmed.
  [[nodiscard]] Summary Optimize(const Program& program, const Limits& limits);
  // Optimizes, and diagnoses a failure.
  [[nodiscard]] Summary Solve(const Program& program, const Limits& limits);

  StandardForm form;
  std::optional<NewtonSystem> system;
  std::optional<Point> solution;
};

}  // namespace gp::internal
