#include "solver/model.h"

#include <algorithm>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/functions.h"
#include "solver/internal/instance.h"
#include "solver/internal/sweep.h"
#include "solver/internal/text.h"

namespace gp {

using internal::Quoted;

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

Signomial Model::Apply(const std::string& function, std::vector<Signomial> arguments,
                       std::string text) {
  const std::string fault = internal::CallFault(function, arguments.size());
  if (!fault.empty()) throw InputError(fault);
  if (text.empty()) {
    std::string list;
    for (const Signomial& argument : arguments)
      list += (list.empty() ? "" : ", ") + ToString(argument);
    text = function + "(" + list + ")";
  }
  // No name in the text form holds a brace.
  const std::string symbol = "{" + std::to_string(formulas.size()) + "}";
  formulas.push_back({symbol, function, std::move(arguments), std::move(text)});
  return Variable(symbol);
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
  const internal::Limits limits(options);
  std::vector<SweepPoint> points = internal::Combinations(model, sweeps);
  for (const Sweep& sweep : sweeps) {
    if (!model.size_constants.contains(sweep.constant)) continue;
    throw InputError("cannot sweep " + Quoted(sweep.constant) +
                     " in one model: it sets a range or an index, so read one for each value");
  }
  std::optional<internal::IndexedModel> indexed;
  const auto interruption = internal::Interruptible(limits, [&] { indexed.emplace(model); });
  if (interruption) return internal::Unsolved(std::move(points), *interruption);
  internal::CheckSweepSize(points, *indexed);
  const auto solve = [&](const SweepPoint& point, internal::SignomialSolver& solver) {
    return internal::SolveInstance(*indexed, point.constants, solver, limits);
  };
  internal::SolvePoints(points, solve, threads, limits);
  return points;
}

}  // namespace gp
