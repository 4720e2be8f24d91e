// What a plan says of its .tflite file: where its flash and RAM go, and its inputs and outputs.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "src/report/summary.h"

namespace quantplan {

void AddDeployment(const Structure& structure, const Plan& plan, nlohmann::ordered_json& json);
void AddDeployment(const Plan& plan, Summary& summary);

}  // namespace quantplan
