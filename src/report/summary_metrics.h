// The words of a summary for the user's own score, and for decisions and lengths that changed.
#pragma once

#include "src/report/summary.h"

namespace quantplan {

// Adds a row for each to the table of results, whose columns are: the plan, the float model, the
// share, and the limit.
void AddMetricRows(const Plan& plan, TextTable& results);

void AddMetricSentences(const Plan& plan, Summary& summary);

}  // namespace quantplan
