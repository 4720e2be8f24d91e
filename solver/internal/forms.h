#pragma once

#include <string_view>
#include <vector>

#include "solver/model.h"

namespace gp::internal {

// Both throw InputError. The settings are for the ranges, indices and starts that use them.
[[nodiscard]] Model ReadTextForm(std::string_view source, const std::vector<NamedValue>& settings);
[[nodiscard]] Model ReadJsonForm(std::string_view source);

}  // namespace gp::internal
