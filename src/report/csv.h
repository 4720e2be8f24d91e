#pragma once

#include <string>

#include "src/base/text.h"
#include "src/report/summary.h"

namespace quantplan {

// A user's text as one quoted cell, which a spreadsheet does not take for a formula.
inline std::string CsvText(const std::string& raw) {
  const std::string text = Printable(raw);
  std::string cell = Trim(text).find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

}  // namespace quantplan
