// How much of a model's constants a plan leaves in float, and why.
#pragma once

#include "src/plan/plan.h"

namespace quantplan {

inline constexpr const char* kBlockedLayoutDomain = "com.microsoft.nchwc";
inline constexpr const char* kBlockedLayoutAdvice =
    "ONNX Runtime has laid its convolutions out for one processor. Give the original model, or one "
    "that was saved at ORT_ENABLE_EXTENDED";

// The bytes of the large float constants that are neither weights nor biases, by the reason.
std::map<std::string, int64_t> FindFloatConstants(const Model& model, const Structure& structure);

// A warning with the reasons, if much of the model stays float.
std::optional<std::string> WarnOfFloatConstants(const Profile& profile, const Plan& plan);

}  // namespace quantplan
