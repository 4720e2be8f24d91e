#pragma once

#include <map>
#include <string>
#include <vector>

namespace quantplan::cli {

struct SolveArguments {
  // A file in either form, or "-" for standard input.
  std::string problem;
  bool json = false;
  bool csv = false;
  // The values as typed, by their name in gp::RequestOptions(). An empty list leaves the default.
  std::map<std::string, std::vector<std::string>> options;
};

// Prints the result to standard output, or a fault in the input to standard error. Returns the exit
// code: 0 solved, 1 not solved, 2 bad input, 3 infeasible or unbounded.
[[nodiscard]] int RunSolve(const SolveArguments& arguments);

}  // namespace quantplan::cli
