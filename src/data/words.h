// Names and numbers as people type them.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "src/base/text.h"

namespace quantplan {

// The whole text as a finite number.
inline std::optional<double> ParseReal(std::string_view text) {
  text = Trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto result = std::from_chars(text.begin(), text.end(), value);
  const bool valid = result.ec == std::errc() && result.ptr == text.end() && std::isfinite(value);
  return valid ? std::optional(value) : std::nullopt;
}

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
