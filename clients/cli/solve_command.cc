#include "clients/cli/solve_command.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <system_error>
#include <thread>

#include "clients/cli/commands.h"
#include "solver/read.h"
#include "solver/request.h"

namespace quantplan::cli {
namespace {

// Stops just past the size limit, which the solver then reports.
std::string ReadProblem(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  std::istream& in = path == "-" ? std::cin : file;
  std::string text;
  std::array<char, 1 << 16> block{};
  while (in && text.size() <= gp::kMaxProblemBytes) {
    in.read(block.data(), block.size());
    text.append(block.data(), in.gcount());
  }
  if (!in && !in.eof()) {
    throw gp::InputError("cannot read " + path + ": " + std::generic_category().message(errno));
  }
  return text;
}

int ExitCodeOf(gp::Status status) {
  using enum gp::Status;
  if (status == kOptimal || status == kLocal) return cli::kDone;
  return status == kInfeasible || status == kUnbounded ? cli::kInfeasible : cli::kInternalError;
}

}  // namespace

int RunSolve(const SolveArguments& arguments) {
  try {
    gp::Request request;
    for (const auto& [name, values] : arguments.options) {
      for (const std::string& value : values) gp::SetOption(request, name, value);
    }
    request.problem = ReadProblem(arguments.problem);
    // A sweep spends its threads on points, and a single solve on its dense blocks.
    if (request.sweeps.empty()) {
      const int cores = static_cast<int>(std::thread::hardware_concurrency());
      openblas_set_num_threads(std::clamp(cores, 1, request.threads));
    }
    const gp::Result result = gp::Run(request);
    if (arguments.csv) std::cerr << gp::RenderWarnings(result);
    const auto render = arguments.json  ? gp::RenderJson
                        : arguments.csv ? gp::RenderCsv
                                        : gp::RenderTable;
    Print(render(result));
    return ExitCodeOf(result.OverallStatus());
  } catch (const std::invalid_argument& error) {
    std::cerr << "quantplan: " << error.what() << '\n';
    return kBadInput;
  }
}

}  // namespace quantplan::cli
