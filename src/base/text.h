#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <format>
#include <optional>
#include <string>
#include <string_view>

namespace quantplan {

template <typename Range>
std::string Join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  for (std::string_view before; const auto& item : items) {
    text += std::format("{}{}", before, item);
    before = separator;
  }
  return text;
}

inline std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

inline std::string_view Trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

// The whole text as a finite number.
inline std::optional<double> ParseReal(std::string_view text) {
  text = Trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto result = std::from_chars(text.begin(), text.end(), value);
  const bool valid = result.ec == std::errc() && result.ptr == text.end() && std::isfinite(value);
  return valid ? std::optional(value) : std::nullopt;
}

}  // namespace quantplan
