// A plan in words and tables, for the terminal and the report alike.
#pragma once

#include <string>
#include <vector>

#include "src/plan/plan.h"

namespace quantplan {

struct TextTable {
  std::string title;
  // One letter a column: 'l' for text, 'r' for numbers.
  std::string alignment;
  std::vector<Names> rows;  // The first is the header.
};

struct Summary {
  std::vector<TextTable> tables;
  Names sentences;
  Names costs;  // What each limit and each of the target's rules costs.
  Names notes;
  Names warnings;
  size_t first_warnings = 0;  // So many of those come before the tables.
};

Summary Summarize(const Profile& profile, const Plan& plan);
Summary SummarizeFrontier(const Profile& profile, const std::vector<Plan>& plans, Resource size);
Summary SummarizeStructure(const Structure& structure, const std::vector<Pin>& pins);

// With columns lined up. Control characters in users' names become '?'.
std::string ToText(const Summary& summary);
std::string Printable(std::string text);

// As "8" or "float".
std::string BitsText(int bits);
// As "12.5%".
std::string Percent(double share);
// As "12,345".
std::string Grouped(double whole);
// As "--max-weights", from "max_weights".
std::string FlagOf(std::string name);
// As "No plan meets --max-weights 11007; the nearest value that can be met is 11008."
Names DescribeConflicts(const Plan& plan);

}  // namespace quantplan
