// A stored plan of a GGUF model. Its integers are in model.gguf alone, so it is never refitted.
#pragma once

#include "src/store/stored_plan.h"

namespace quantplan {

inline constexpr const char* kGgufFile = "model.gguf";

// Its profile, target and types. Gives nothing if the folder has no profile of a GGUF model. Throws
// InputError if plan.json is missing, damaged or edited.
std::optional<StoredPlan> ReadStoredGgufPlan(const std::filesystem::path& folder);

// What is wrong with the folder's model.gguf, if the plan wrote one and it is still there.
std::optional<Violation> CheckGgufFile(const std::filesystem::path& folder, const Plan& plan);

}  // namespace quantplan
