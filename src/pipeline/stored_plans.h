// The entry points that start from a folder which `plan -o` wrote. Each throws InputError.
#pragma once

#include "src/export/vectors.h"
#include "src/quantplan.h"

namespace quantplan {

struct ExportResult {
  Files files;
  Names notes;
  std::optional<PlanResult> refitted;  // If the plan was edited.
};

// The verified model again, the float model that goes with its scales, and those in other tools'
// forms. A plan that was edited is first fitted and verified again, for which the request needs the
// model and samples.
ExportResult ExportPlan(const std::filesystem::path& folder, const Request& request,
                        const Progress& progress = {});

// Of the sample at this position in the request's calibration data.
Files PlanVectors(const std::filesystem::path& folder, const Request& request, int sample,
                  const VectorOptions& options);

// The rules that plan.json breaks: those of the request's target, or else of its own.
std::vector<Violation> CheckStoredPlan(const std::filesystem::path& folder, const Request& request);

}  // namespace quantplan
