// A malformed model can crash the libraries that read and run it. The command then still ends with
// a message and an exit code, and leaves nothing half written.
#pragma once

#include <span>
#include <string>

namespace quantplan::cli {

// The command that a crashed program continues as.
inline constexpr const char* kCrashedCommand = "crashed";

// From here on, a crash becomes that command. `output` is the folder being written to, if any.
void HandleCrashes(const std::string& output, bool reads_model);

// The command itself. It takes the arguments that follow its name, and returns the exit code.
int RunCrashed(std::span<char*> arguments);

}  // namespace quantplan::cli
