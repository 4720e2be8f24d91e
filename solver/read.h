#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "solver/model.h"

namespace gp {

inline constexpr std::size_t kMaxProblemBytes = std::size_t{64} << 20;

// Reads UTF-8 text in the JSON form, if it opens with a brace, or else in the text form. Throws
// InputError, with a line and column or a JSON path.
[[nodiscard]] Model ReadModel(std::string_view text);
// The same, with numbers in place of some constants' definitions. Of two for one name, the later
// counts.
[[nodiscard]] Model ReadModel(std::string_view text, const std::vector<NamedValue>& settings);

// Reads NAME=VALUE. Throws InputError.
[[nodiscard]] NamedValue ReadSetting(std::string_view text);

// Reads NAME=FIRST:LAST:COUNT, NAME=FIRST:LAST:COUNT:log or NAME=VALUE,VALUE,... Throws InputError.
[[nodiscard]] Sweep ReadSweep(std::string_view text);

}  // namespace gp
