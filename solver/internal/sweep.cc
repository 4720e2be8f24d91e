#include "solver/internal/sweep.h"

#include <algorithm>
#include <future>
#include <utility>

#include "solver/internal/text.h"

namespace gp::internal {
namespace {

constexpr std::size_t kMaxSweepPoints = 10'000;
// Each point keeps a sensitivity for every term.
constexpr std::size_t kMaxSweepTerms = 10'000'000;

}  // namespace

std::vector<SweepPoint> Combinations(const Model& model, const std::vector<Sweep>& sweeps) {
  std::vector<SweepPoint> points(1);
  for (const auto& [name, values] : sweeps) {
    const std::string refusal = "cannot sweep " + Quoted(name);
    if (!model.constants.contains(name)) throw InputError(refusal + ": it is not a constant");
    if (values.empty()) throw InputError(refusal + " over no values");
    if (std::ranges::count(sweeps, name, &Sweep::constant) > 1) {
      throw InputError(refusal + " twice");
    }
    if (points.size() * values.size() > kMaxSweepPoints) {
      throw InputError(refusal + ": that makes over 10000 points");
    }
    std::vector<SweepPoint> longer;
    for (const SweepPoint& point : points) {
      for (const double value : values) {
        longer.emplace_back(point).constants.push_back({name, value});
      }
    }
    points = std::move(longer);
  }
  return points;
}

void CheckSweepSize(const std::vector<SweepPoint>& points, const IndexedModel& model) {
  if (points.size() > 1 && points.size() * model.coefficients.size() > kMaxSweepTerms) {
    throw InputError("the sweep's points times the problem's terms is over 10 million");
  }
}

std::vector<SweepPoint> Unsolved(std::vector<SweepPoint> points, Status status) {
  for (SweepPoint& point : points) point.solution.status = status;
  return points;
}

void SolvePoints(std::vector<SweepPoint>& points, const PointSolver& solve, int threads,
                 const Limits& limits) {
  if (threads < 1) throw InputError("threads must be at least 1");
  const std::size_t runs = std::min<std::size_t>(threads, points.size());
  const auto solve_run = [&](std::size_t run) {
    SignomialSolver solver;
    double clock = run == 0 ? 0 : limits.Seconds();
    for (auto i = points.size() * run / runs; i < points.size() * (run + 1) / runs; ++i) {
      Solution& solution = points[i].solution;
      if (const auto interruption = limits.Interruption()) {
        solution.status = *interruption;
        continue;
      }
      solution = solve(points[i], solver);
      const double begin = std::exchange(clock, limits.Seconds());
      solution.seconds = clock - begin;
    }
  };
  std::vector<std::future<void>> others;
  for (std::size_t run = 1; run < runs; ++run) {
    others.push_back(std::async(std::launch::async, solve_run, run));
  }
  solve_run(0);
  for (auto& other : others) other.get();
}

}  // namespace gp::internal
