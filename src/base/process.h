#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace quantplan {

// The first program of this name on the PATH.
std::optional<std::filesystem::path> FindProgram(const std::string& name);

// Runs a program with no shell, and writes all that it prints to `log`. Returns whether it
// succeeded.
bool RunProgram(const std::vector<std::string>& command, const std::filesystem::path& log);

// A command as it is typed into a shell.
std::string ShellText(const std::vector<std::string>& command);

}  // namespace quantplan
