#include "src/pipeline/stored_gguf.h"

#include <nlohmann/json.hpp>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/report/report.h"

namespace quantplan {
namespace {

// The errors are summed in another order here than they were by the planner.
constexpr double kErrorTolerance = 1e-9;

InputError EditedGgufPlan(const std::string& where) {
  return InputError(
      "plan.json was edited ({}). To change a GGUF tensor's type, plan again with --pin NAME=TYPE",
      where);
}

WeightPlan ReadGgufWeight(const nlohmann::json& entry, const Profile& profile, int index) {
  const Weight& weight = profile.structure.weights[index];
  const std::string type = entry.at("format");
  WeightPlan planned;
  if (type != TypeName(planned.format)) {
    if (!FindWidth(profile.weights[index], {.name = type})) throw EditedGgufPlan(weight.name);
    planned.format = FindFormat(type);
  }
  if (entry.at("bits") != planned.format.bits ||
      entry.at("bytes") != WeightBytes(weight, planned.format))
    throw EditedGgufPlan(weight.name);
  planned.error = ErrorOf(profile, {TensorId::kWeight, index}, planned.format);
  return planned;
}

Plan ReadGgufPlan(const nlohmann::json& json, const Profile& profile, const Target& target) {
  if (json.at("format") != kPlanFormat)
    throw InputError("plan.json is of a later format than this release reads");
  if (json.at("model_hash") != profile.key.model_hash)
    throw InputError("plan.json and profile.json belong to different models");
  std::map<std::string, nlohmann::json> entries;
  for (const nlohmann::json& entry : json.at("tensors")) entries[entry.at("name")] = entry;

  Plan plan{.target = target.name};
  plan.grids.resize(profile.grids.size());
  double error = 0;
  for (int w = 0; const Weight& weight : profile.structure.weights) {
    if (!entries.contains(weight.name)) throw EditedGgufPlan(weight.name);
    plan.weights.push_back(ReadGgufWeight(entries.at(weight.name), profile, w++));
    error += plan.weights.back().error;
  }
  // Two types of one size differ in their errors alone.
  const double predicted = json.at("accuracy").at("predicted").at("error");
  if (std::abs(error - predicted) > kErrorTolerance * predicted)
    throw EditedGgufPlan("its types do not give its predicted error");
  plan.totals = CostModel{profile.structure, target}.Totals(plan.allocation());
  if (!json.at("accuracy").at("measured").is_null()) plan.measured.emplace();
  return plan;
}

}  // namespace

std::optional<StoredPlan> ReadStoredGgufPlan(const std::filesystem::path& folder) try {
  if (!is_regular_file(folder / "profile.json")) return std::nullopt;
  StoredPlan stored{ReadProfile(ReadFile(folder / "profile.json"))};
  if (!stored.profile.structure.is_gguf()) return std::nullopt;
  stored.target = TargetOf(stored.profile.key);
  const auto json = nlohmann::json::parse(ReadFile(folder / "plan.json"), nullptr, true, true);
  stored.verified = ReadGgufPlan(json, stored.profile, stored.target);
  stored.plan = stored.verified;
  return stored;
} catch (const nlohmann::json::exception& error) {
  throw InputError("plan.json is damaged: {}", error.what());
}

std::optional<Violation> CheckGgufFile(const std::filesystem::path& folder, const Plan& plan) {
  std::error_code absent;
  const uintmax_t bytes = file_size(folder / kGgufFile, absent);
  const auto planned = static_cast<uintmax_t>(plan.totals.at(kFileSize));
  if (!plan.measured || absent || bytes == planned) return std::nullopt;
  return Violation{kGgufFile, "file_bytes",
                   std::format("it has {} bytes, and the plan {}", bytes, planned)};
}

}  // namespace quantplan
