#include <algorithm>
#include <format>

#include "src/report/summary.h"

namespace quantplan {

std::string Printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

std::string BitsText(int bits) { return bits == kFloatBits ? "float" : std::to_string(bits); }

std::string Percent(double share) { return std::format("{:.1f}%", 100 * share); }

std::string Grouped(double whole) {
  std::string digits = std::format("{:.0f}", whole);
  for (auto at = std::ssize(digits) - 3; at > (whole < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string FlagOf(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

std::string ToText(const Summary& summary) {
  std::string text;
  const std::span<const std::string> warnings = summary.warnings;
  for (const std::string& warning : warnings.first(summary.first_warnings))
    text += "Warning: " + Printable(warning) + "\n\n";
  for (const TextTable& table : summary.tables) {
    std::vector<size_t> widths(table.alignment.size(), 1);
    for (const Names& row : table.rows) {
      for (size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], row[c].size());
    }
    for (const Names& row : table.rows) {
      std::string line;
      for (size_t c = 0; c < row.size(); ++c) {
        line += table.alignment[c] == 'l' ? std::format("{:<{}}  ", row[c], widths[c])
                                          : std::format("{:>{}}  ", row[c], widths[c]);
      }
      text += Printable(line.substr(0, line.find_last_not_of(' ') + 1)) + "\n";
    }
    text += "\n";
  }
  for (const Names* list : {&summary.sentences, &summary.costs, &summary.notes}) {
    for (const std::string& sentence : *list) text += Printable(sentence) + "\n";
  }
  for (const std::string& warning : warnings.subspan(summary.first_warnings))
    text += "Warning: " + Printable(warning) + "\n";
  return text;
}

}  // namespace quantplan
