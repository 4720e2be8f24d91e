#pragma once

#include <functional>
#include <vector>

#include "solver/internal/indexed_model.h"
#include "solver/internal/signomial_solver.h"

namespace gp::internal {

// The points of a sweep, not yet solved. All here throw InputError.
[[nodiscard]] std::vector<SweepPoint> Combinations(const Model& model,
                                                   const std::vector<Sweep>& sweeps);

void CheckSweepSize(const std::vector<SweepPoint>& points, const IndexedModel& model);

// For a request that ends before any point can start.
[[nodiscard]] std::vector<SweepPoint> Unsolved(std::vector<SweepPoint> points, Status status);

// Each thread takes a run of points, and keeps one solver for it.
using PointSolver = std::function<Solution(const SweepPoint&, SignomialSolver&)>;
void SolvePoints(std::vector<SweepPoint>& points, const PointSolver& solve, int threads,
                 const Limits& limits);

}  // namespace gp::internal
