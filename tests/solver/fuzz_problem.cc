// Part of the test suite, and also a target for libFuzzer: docs/solver.md has the command.
#include "tests/solver/fuzz_problem.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "solver/read.h"
#include "solver/request.h"

namespace gp::testing {
namespace {

constexpr std::size_t kMostSolvedTerms = 500;

std::size_t TermCount(const Model& model) {
  std::size_t count = model.objective.terms().size();
  for (const Constraint& row : model.constraints)
    count += row.lhs.terms().size() + row.rhs.terms().size();
  for (const Formula& formula : model.formulas) {
    for (const Signomial& argument : formula.arguments) count += argument.terms().size();
  }
  return count;
}

void CheckVariables(const Model& model, const Solution& solution) {
  for (const auto& [name, value] : solution.variables) {
    if (std::ranges::count(model.formulas, name, &Formula::symbol) > 0) {
      throw std::logic_error("a formula is among the variables");
    }
    if (model.integers.contains(name) && (value < 1 || value != std::round(value))) {
      throw std::logic_error("an integer is not whole");
    }
  }
}

}  // namespace

bool TryProblem(std::string_view bytes) {
  Model model;
  try {
    model = ReadModel(bytes);
  } catch (const InputError& error) {
    const std::string message = error.what();
    if (message.starts_with("line ") || message.starts_with('$')) return false;
    throw std::logic_error("no location in: " + message);
  }
  // A few bytes of ranges can make a program that takes long to solve, which is no fault.
  if (TermCount(model) > kMostSolvedTerms) return true;
  Result result;
  try {
    const Options brief{.max_iterations = 30, .max_local_programs = 3, .max_nodes = 10};
    result.points = SolveSweep(model, {}, brief);
  } catch (const InputError&) {
    return false;  // Such as a division by a constant that is zero.
  }
  const Solution& solution = result.points.at(0).solution;
  if (solution.solved() && std::isnan(solution.cost)) throw std::logic_error("solved, but no cost");
  CheckVariables(model, solution);
  for (const auto render : {RenderJson, RenderTable, RenderCsv}) {
    if (!render(result).ends_with('\n')) throw std::logic_error("the output is cut short");
  }
  return true;
}

}  // namespace gp::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  gp::testing::TryProblem({reinterpret_cast<const char*>(data), size});
  return 0;
}
