#pragma once

#include <filesystem>
#include <string_view>

namespace quantplan::cli {

// Throws InputError, naming the flag, unless the folder exists or can be made, and takes new files.
// It leaves nothing behind.
void RequireWritableFolder(std::string_view flag, const std::filesystem::path& folder);

}  // namespace quantplan::cli
