// The entry points, for the command line and the server alike. Each throws InputError on bad input.
// Limits that cannot be met are an answer, and are reported in the plan.
#pragma once

#include "src/base/files.h"
#include "src/export/vectors.h"
#include "src/request.h"

namespace quantplan {

using Progress = decltype(Workers::progress);

struct PlanResult {
  Profile profile;
  Plan plan;
  // model.onnx and the weights, by file name. None if the plan is infeasible or came from a
  // profile.
  Files model_files;
  StreamedFiles streamed_files;  // model.gguf, in place of those.
};

PlanResult PlanModel(const Request& request, const Progress& progress = {});

// What `plan -o` writes besides the streamed files, by file name.
Files FilesOf(const PlanResult& result);

struct SweepResult {
  Profile profile;
  std::vector<Plan> plans;
};

SweepResult SweepModel(const Request& request, Resource size, int points,
                       const Progress& progress = {});

// What the passes make of the model. It measures nothing.
Structure InspectModel(const Request& request);

// The rest start from a folder that `plan -o` wrote.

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
