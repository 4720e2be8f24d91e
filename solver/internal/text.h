#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gp::internal {

// The shortest text that reads back as the same number.
[[nodiscard]] std::string ExactNumber(double value);
[[nodiscard]] std::string RoundedNumber(double value, int digits);
// The whole of `text`, but for spaces around it, as a finite number.
[[nodiscard]] std::optional<double> ParseNumber(std::string_view text);
[[nodiscard]] std::string_view Trimmed(std::string_view text);
// With ASCII letters in lower case.
[[nodiscard]] std::string LowerCase(std::string_view text);

// With control characters escaped, so that a terminal shows them and does not obey them.
[[nodiscard]] std::string Printable(std::string_view text);
// Printable, in quotes, and cut short if long.
[[nodiscard]] std::string Quoted(std::string_view text);

// The number of UTF-8 characters.
[[nodiscard]] std::size_t Width(std::string_view text);
// Throws InputError("line L, column C: message") for a byte offset into `text`.
[[noreturn]] void FailAt(std::string_view text, std::size_t offset, const std::string& message);

// Empty if this version of the file forms can be read, or else the reason why not.
[[nodiscard]] std::string FormatFault(double version);

}  // namespace gp::internal
