#pragma once

#include <algorithm>
#include <cctype>
#include <format>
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

}  // namespace quantplan
