// A plan as JSON, as CSV and as a page.
#pragma once

#include "src/plan/plan.h"

namespace quantplan {

// The version of plan.json and weights.npz.
inline constexpr int kPlanFormat = 1;

std::string PlanJson(const Profile& profile, const Plan& plan);
// The part of that which fixes the quantized model, and which does not vary from run to run.
std::string TensorsJson(const Profile& profile, const Plan& plan);
std::string FrontierJson(const Profile& profile, const std::vector<Plan>& plans, Resource size);
std::string FrontierCsv(const Profile& profile, const std::vector<Plan>& plans);

// A page that needs nothing but itself.
std::string ReportHtml(const Profile& profile, const Plan& plan);

}  // namespace quantplan
