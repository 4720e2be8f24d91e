#include "solver/model.h"

#include <algorithm>
#include <future>
#include <utility>

#include "solver/internal/indexed_model.h"
#include "solver/internal/instance.h"
#include "solver/internal/text.h"

namespace gp {
namespace {

using internal::Quoted;

constexpr std::size_t kMaxSweepPoints = 10'000;
// Each point keeps a sensitivity for every term.
constexpr std::size_t kMaxSweepTerms = 10'000'000;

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

}  // namespace

void Model::Minimize(Signomial cost) {
  objective = std::move(cost);
  maximize = false;
}

void Model::Maximize(Signomial value) {
  objective = std::move(value);
  maximize = true;
}

void Model::Add(Constraint constraint) { constraints.push_back(std::move(constraint)); }

void Model::Add(std::string name, Constraint constraint) {
  constraint.name = std::move(name);
  Add(std::move(constraint));
}

Signomial Model::SetConstant(const std::string& name, Signomial value) {
  constants[name] = std::move(value);
  return Variable(name);
}

double ValueOf(const std::vector<NamedValue>& values, std::string_view name) {
  const auto found = std::ranges::find(values, name, &NamedValue::name);
  if (found == values.end()) throw std::out_of_range("no value is named " + Quoted(name));
  return found->value;
}

Solution Solve(const Model& model, const Options& options) {
  return std::move(SolveSweep(model, {}, options)[0].solution);
}

std::vector<SweepPoint> SolveSweep(const Model& model, const std::vector<Sweep>& sweeps,
                                   const Options& options, int threads) {
  if (threads < 1) throw InputError("threads must be at least 1");
  const internal::Limits limits(options);
  std::vector<SweepPoint> points = Combinations(model, sweeps);
  const internal::IndexedModel indexed(model);
  if (points.size() > 1 && points.size() * indexed.coefficients.size() > kMaxSweepTerms) {
    throw InputError("the sweep's points times the problem's terms is over 10 million");
  }

  const std::size_t runs = std::min<std::size_t>(threads, points.size());
  const auto solve_run = [&](std::size_t run) {
    internal::SignomialSolver solver;
    double clock = run == 0 ? 0 : limits.Seconds();
    for (auto i = points.size() * run / runs; i < points.size() * (run + 1) / runs; ++i) {
      Solution& solution = points[i].solution;
      if (const auto interruption = limits.Interruption()) {
        solution.status = *interruption;
        continue;
      }
      solution = internal::SolveInstance(indexed, points[i].constants, solver, limits);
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
  return points;
}

}  // namespace gp
