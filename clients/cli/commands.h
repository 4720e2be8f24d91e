// Each command prints its result and returns the exit code. Bad input is thrown as InputError.
#pragma once

#include <stdexcept>
#include <string>

#include "server/settings.h"
#include "src/request.h"

namespace quantplan::cli {

enum ExitCode { kDone = 0, kInternalError = 1, kBadInput = 2, kInfeasible = 3 };

struct Output {
  std::filesystem::path folder;
  bool json = false;
  bool csv = false;
};

struct PrintError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Writes a result to standard output. Throws PrintError if any of it is lost, as on a full disk.
void Print(std::string_view text);

int RunPlan(const Request& request, const Output& output);
// `size` is empty for the default.
int RunSweep(const Request& request, Resource size, int points, const Output& output);
int RunInspect(const Request& request, const Output& output);
int RunServe(const ServerSettings& settings);

}  // namespace quantplan::cli
