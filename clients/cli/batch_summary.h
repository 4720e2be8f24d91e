#pragma once

#include <string>
#include <vector>

#include "clients/cli/commands.h"
#include "server/reply.h"

namespace quantplan::cli {

struct JobOutcome {
  std::string name;
  Reply reply;           // The plan, or a problem document.
  bool skipped = false;  // It was done by an earlier run.
  double seconds = 0;
};

ExitCode ExitCodeOf(const Reply& reply);
// As "a: infeasible: No plan meets ...".
std::string Describe(const JobOutcome& outcome);

struct BatchSummary {
  std::string table, json, csv;
};

BatchSummary SummarizeBatch(const std::vector<JobOutcome>& outcomes);

}  // namespace quantplan::cli
