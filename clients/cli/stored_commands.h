// The commands that need no planning: export, vectors, check and targets.
#pragma once

#include "clients/cli/commands.h"
#include "src/export/vectors.h"

namespace quantplan::cli {

// Without an output folder, each writes one of its own name within the plan's.
int RunExport(const std::filesystem::path& plan, const Request& request, const Output& output);
int RunVectors(const std::filesystem::path& plan, const Request& request, int sample,
               const VectorOptions& options, const Output& output);

int RunCheck(const std::filesystem::path& plan, const Request& request, const Output& output);

// Prints the request's target, or else lists them all.
int RunTargets(const Request& request, const Output& output);

}  // namespace quantplan::cli
