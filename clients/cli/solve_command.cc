#include "clients/cli/solve_command.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <system_error>
#include <thread>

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

int ExitCode(gp::Status status) {
  if (status == gp::Status::kOptimal || status == gp::Status::kLocal) return 0;
  return status == gp::Status::kInfeasible || status == gp::Status::kUnbounded ? 3 : 1;
}

}  // namespace

int RunSolve(const SolveArguments& arguments) {
  try {
    if (arguments.json && arguments.csv) throw gp::InputError("give --json or --csv, not both");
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
    const auto render = arguments.json  ? gp::RenderJson
                        : arguments.csv ? gp::RenderCsv
                                        : gp::RenderTable;
    if (std::cout << render(result) << std::flush) return ExitCode(result.OverallStatus());
    std::cerr << "quantplan: cannot write the result\n";
    return 1;
  } catch (const std::invalid_argument& error) {
    std::cerr << "quantplan: " << error.what() << '\n';
    return 2;
  }
}

}  // namespace quantplan::cli
