#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace quantplan {

struct TableRow {
  int line = 0;  // Counted from 1.
  std::vector<std::string> cells;
  bool is_split_at_spaces = false;

  // Empty past the last.
  [[nodiscard]] std::string_view Cell(size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : "";
  }
};

// Splits UTF-8 text at the tabs, semicolons, commas or bars that most of its lines have, or else at
// spaces. Drops empty rows and those that begin with #. Throws InputError.
std::vector<TableRow> ParseTable(std::string_view text, const std::string& label);

}  // namespace quantplan
