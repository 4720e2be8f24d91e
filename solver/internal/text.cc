#include "solver/internal/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "solver/model.h"

namespace gp::internal {
namespace {

bool Continues(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

std::string ExactNumber(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
}

std::string RoundedNumber(double value, int digits) {
  std::array<char, 32> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::general, digits).ptr};
}

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

std::optional<double> ParseNumber(std::string_view text) {
  text = Trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string Printable(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool c1_control =
        text[i] == '\xC2' && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    if (c1_control) ++i;
    const auto byte = static_cast<unsigned char>(text[i]);
    if (c1_control || byte < 0x20 || byte == 0x7F) {
      shown += {'\\', 'x', kHex[byte / 16], kHex[byte % 16]};
    } else {
      shown += text[i];
    }
  }
  return shown;
}

std::string Quoted(std::string_view text) {
  std::size_t size = std::min<std::size_t>(text.size(), 60);
  while (size > 0 && size < text.size() && Continues(text[size])) --size;
  return "'" + Printable(text.substr(0, size)) + (size < text.size() ? "...'" : "'");
}

std::size_t Width(std::string_view text) {
  return text.size() - std::ranges::count_if(text, Continues);
}

void FailAt(std::string_view text, std::size_t offset, const std::string& message) {
  offset = std::min(offset, text.size());
  std::size_t line = 1, line_start = 0;
  for (std::size_t i = 0; i < offset; ++i) {
    if (text[i] == '\n' || (text[i] == '\r' && text.substr(i, 2) != "\r\n")) {
      ++line;
      line_start = i + 1;
    }
  }
  const std::size_t column = 1 + Width(text.substr(line_start, offset - line_start));
  throw InputError("line " + std::to_string(line) + ", column " + std::to_string(column) + ": " +
                   message);
}

std::string FormatFault(double version) {
  if (version == 1) return "";
  if (!(version > 1)) return "the format must be 1";
  return "format " + ExactNumber(version) + " is newer than this release, which reads format 1";
}

}  // namespace gp::internal
