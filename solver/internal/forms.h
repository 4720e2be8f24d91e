#pragma once

#include <string_view>

#include "solver/model.h"

namespace gp::internal {

// Both throw InputError.
[[nodiscard]] Model ReadTextForm(std::string_view source);
[[nodiscard]] Model ReadJsonForm(std::string_view source);

}  // namespace gp::internal
