#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace quantplan {

// The first program of this name on the PATH.
std::optional<std::filesystem::path> FindProgram(const std::string& name);

// Runs a program with no shell, and writes all that it prints to `log`, or its standard error to
// `errors` if that is given. Returns whether it succeeded.
bool RunProgram(const std::vector<std::string>& command, const std::filesystem::path& log,
                const std::filesystem::path& errors = {});

// A command as it is typed into a shell.
std::string ShellText(const std::vector<std::string>& command);

}  // namespace quantplan
