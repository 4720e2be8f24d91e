// A plan as JSON, as CSV and as a page.
#pragma once

#include "src/plan/plan.h"

namespace quantplan {

// The version of plan.json and weights.npz.
inline constexpr int kPlanFormat = 1;
// The same, but that the scales of blocks are arrays of weights.npz.
inline constexpr int kPlanFormatWithScaleArrays = 2;

inline int PlanFormatOf(const Profile& profile) {
  return profile.omits_block_scales ? kPlanFormatWithScaleArrays : kPlanFormat;
}
inline std::string ScaleKey(const Weight& weight) { return "scale/" + weight.name; }

std::string PlanJson(const Profile& profile, const Plan& plan);
// The part of that which fixes the quantized model, and which does not vary from run to run.
std::string TensorsJson(const Profile& profile, const Plan& plan);
std::string FrontierJson(const Profile& profile, const std::vector<Plan>& plans, Resource size);
std::string FrontierCsv(const Profile& profile, const std::vector<Plan>& plans);

// A page that needs nothing but itself.
std::string ReportHtml(const Profile& profile, const Plan& plan);

}  // namespace quantplan
