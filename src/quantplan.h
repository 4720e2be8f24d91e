// The entry points, for the command line and the server alike. Each throws InputError on bad input.
// Limits that cannot be met are an answer, and are reported in the plan.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "src/plan/plan.h"
#include "src/request.h"

namespace quantplan {

using Progress = decltype(Workers::progress);

struct PlanResult {
  Profile profile;
  Plan plan;
  // model.onnx and the weights, by file name. None if the plan is infeasible or came from a
  // profile.
  std::map<std::string, std::string> model_files;
};

PlanResult PlanModel(const Request& request, const Progress& progress = {});

// Everything that `plan -o` writes, by file name.
std::map<std::string, std::string> FilesOf(const PlanResult& result);

struct SweepResult {
  Profile profile;
  std::vector<Plan> plans;
};

SweepResult SweepModel(const Request& request, Quantity size, int points,
                       const Progress& progress = {});

// What the passes make of the model. It measures nothing.
Structure InspectModel(const Request& request);

}  // namespace quantplan
