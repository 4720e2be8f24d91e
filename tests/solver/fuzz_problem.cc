// Part of the test suite, and also a target for libFuzzer: docs/solver.md has the command.
#include "tests/solver/fuzz_problem.h"

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "solver/read.h"
#include "solver/request.h"

namespace gp::testing {

bool TryProblem(std::string_view bytes) {
  Model model;
  try {
    model = ReadModel(bytes);
  } catch (const InputError& error) {
    const std::string message = error.what();
    if (message.starts_with("line ") || message.starts_with('$')) return false;
    throw std::logic_error("no location in: " + message);
  }
  Result result;
  try {
    result.points = SolveSweep(model, {}, {.max_iterations = 30, .max_local_programs = 3});
  } catch (const InputError&) {
    return false;  // Such as a division by a constant that is zero.
  }
  const Solution& solution = result.points.at(0).solution;
  if (solution.solved() && std::isnan(solution.cost)) throw std::logic_error("solved, but no cost");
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
