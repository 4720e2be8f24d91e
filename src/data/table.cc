#include "src/data/table.h"

#include <algorithm>
#include <boost/tokenizer.hpp>

#include "src/data/limits.h"
#include "src/data/words.h"

namespace quantplan {
namespace {

struct TextLine {
  int number = 0;
  std::string_view text;
};

void CheckCellCount(size_t count, const std::string& label) {
  if (count > kMostLabelCells) {
    throw InputError("{} has more than {} cells: give the labels as .npy", label, kMostLabelCells);
  }
}

// A quoted cell may run over several lines.
std::vector<TextLine> SplitLines(std::string_view text, const std::string& label) {
  std::vector<TextLine> lines;
  for (int number = 1; !text.empty(); ++number) {
    const int first = number;
    const bool comment = Trim(text.substr(0, text.find_first_of("\r\n"))).starts_with('#');
    bool quoted = false;
    size_t end = 0;
    for (; end < text.size() && (quoted || (text[end] != '\n' && text[end] != '\r')); ++end) {
      quoted ^= text[end] == '"' && !comment;
      number += text[end] == '\n';
    }
    if (quoted) throw InputError("{}, line {}: a quotation mark is never closed", label, first);
    if (!comment && !Trim(text.substr(0, end)).empty())
      lines.push_back({first, text.substr(0, end)});
    CheckCellCount(lines.size(), label);
    text.remove_prefix(std::min(text.size(), end + (text.substr(end, 2) == "\r\n" ? 2 : 1)));
  }
  return lines;
}

char SeparatorOf(const std::vector<TextLine>& lines) {
  for (const char separator : {'\t', ';', ',', '|'}) {
    const auto has = [&](const TextLine& line) {
      const std::string_view text = separator == '\t' ? Trim(line.text) : line.text;
      return text.find(separator) != std::string_view::npos;
    };
    if (2 * std::ranges::count_if(lines, has) > std::ssize(lines)) return separator;
  }
  // Rows whose last cells are empty may have lost their separators, which their header still has.
  const auto is_one_word = [](const TextLine& line) {
    return Trim(line.text).find_first_of(" \t;,|") == std::string_view::npos;
  };
  if (lines.size() > 1 && std::all_of(lines.begin() + 1, lines.end(), is_one_word)) {
    const std::string_view header = Trim(lines[0].text);
    const size_t first = header.find_first_of("\t;,|");
    if (first != std::string_view::npos) return header[first];
  }
  return ' ';
}

// In "my cat.jpg 3", only the last space separates.
void RejoinFileName(std::vector<std::string>& words) {
  if (words.size() < 3) return;
  const std::string& last_word = words[words.size() - 2];
  if (last_word.find('.') == std::string::npos || ParseReal(last_word)) return;
  words = {Join(std::span(words).first(words.size() - 1), " "), words.back()};
}

}  // namespace

std::vector<TableRow> ParseTable(std::string_view text, const std::string& label) {
  if (text.find('\0') != std::string_view::npos) {
    throw InputError("{} is not a .npy file or UTF-8 text: if it is UTF-16, save it as UTF-8",
                     label);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::vector<TextLine> lines = SplitLines(text, label);
  const char separator = SeparatorOf(lines);
  using Splitter = boost::escaped_list_separator<char>;
  const Splitter splitter("", separator == ' ' ? " \t" : std::string(1, separator), "\"");

  std::vector<TableRow> rows;
  size_t cells = 0;
  for (const auto& [number, line] : lines) {
    TableRow row{.line = number, .is_split_at_spaces = separator == ' '};
    for (const std::string& cell :
         boost::tokenizer<Splitter, std::string_view::const_iterator>(line, splitter)) {
      if (separator == ' ' && cell.empty()) continue;
      row.cells.emplace_back(Trim(cell));
      CheckCellCount(++cells, label);
    }
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (separator == ' ') RejoinFileName(row.cells);
    if (!row.cells.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace quantplan
