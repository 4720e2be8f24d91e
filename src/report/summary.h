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
};

Summary Summarize(const Profile& profile, const Plan& plan);
Summary SummarizeFrontier(const Profile& profile, const std::vector<Plan>& plans, Quantity size);
Summary SummarizeStructure(const Structure& structure, const std::vector<Pin>& pins);

// With columns lined up. Control characters in users' names become '?'.
std::string ToText(const Summary& summary);
std::string Printable(std::string text);

// As "12,345".
std::string Grouped(double whole);
// As "--max-weights", from "max_weights".
std::string FlagOf(std::string name);
// As "--max-weights cannot be met at 11007; the nearest that can is 11008."
Names DescribeConflicts(const Plan& plan);

}  // namespace quantplan
