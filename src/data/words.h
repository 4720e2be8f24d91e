// Names and numbers as people type them.
#pragma once

#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <string>

#include "src/base/text.h"

namespace quantplan {

inline bool IsCount(double value) {
  return value >= 0 && value < 1e9 && value == std::floor(value);
}

// A whole number from 0 up, also as 3.0 or 3.000e+00.
inline std::optional<int64_t> ParseCount(std::string_view text) {
  const std::optional<double> value = ParseReal(text);
  if (!value || !IsCount(*value)) return {};
  return static_cast<int64_t>(*value);
}

}  // namespace quantplan
