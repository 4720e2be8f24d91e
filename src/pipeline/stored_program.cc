#include "src/pipeline/stored_program.h"

#include <nlohmann/json.hpp>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/export/program_text.h"
#include "src/plan/planner.h"

namespace quantplan {
namespace {

// A limit on a file was met by a cap on its estimate, which is taken to have been as far off as the
// plan's own estimate is.
void AddStoredLimits(const StoredPlan& stored, const nlohmann::json& json, Goal& goal) {
  const Structure& structure = stored.profile.structure;
  const Amounts estimates =
      CostModel{structure, stored.target}.Totals(stored.verified.allocation());
  const nlohmann::json& limits = json.at("limits");
  for (const Size& size : AllSizes()) {
    double limit = limits.value(LimitName(size.name), HUGE_VAL);
    if (size.name == kFileSize && limits.contains(kMaxBitsPerWeight)) {
      const double bits = limits.at(kMaxBitsPerWeight);
      limit = std::min(limit, bits / BitsPerWeight(structure, 1));
    }
    if (std::isinf(limit)) continue;
    const double estimate = estimates.at(size.name);
    if (size.name == kLatency) {
      limit = estimate;
    } else if (IsEstimated(size.name, structure)) {
      limit += estimate - json.at("totals").at(size.total).get<double>();
    }
    goal.sizes[size.name] = {limit};
  }
  for (const Criterion criterion :
       {Criterion::kKl, Criterion::kSqnr, Criterion::kAgreement, Criterion::kDrop}) {
    if (limits.contains(NameOf(criterion))) goal.accuracy[criterion] = limits.at(NameOf(criterion));
  }
  if (limits.contains(kMinScore)) goal.min_score = limits.at(kMinScore).get<double>();
  if (limits.contains("max_adc_bits")) goal.max_adc_bits = limits.at("max_adc_bits").get<double>();
}

// Tensors that were pinned or raised stay as they are.
void PinStoredWidths(const StoredPlan& stored, const nlohmann::json& json, Goal& goal) {
  std::set<std::string> held;
  for (const nlohmann::json& tensor : json.at("tensors")) {
    const std::string why = tensor.value("why", "");
    if (why == "pinned" || why.starts_with("raised")) held.insert(tensor.value("name", ""));
  }
  for (const auto& [id, format] : stored.verified.allocation()) {
    const std::string& name = stored.profile.structure.NameOf(id);
    if (!held.contains(name)) continue;
    goal.pins.push_back(ExactPin(name, format.bits));
    if (format.block_type) goal.pins.back().type = LowerCase(format.name);
  }
}

}  // namespace

Pin ExactPin(const std::string& name, int bits, Pin::Sign sign) {
  Pin pin{.bits = bits, .sign = sign};
  for (const char c : name)
    (pin.glob += std::string_view("*?[\\").find(c) == std::string_view::npos ? "" : "\\") += c;
  const char* prefix = sign == Pin::Sign::kByRule ? "" : sign == Pin::Sign::kSigned ? "s" : "u";
  pin.text =
      std::format("{}={}{}", pin.glob, prefix, bits == kFloatBits ? "float" : std::to_string(bits));
  return pin;
}

std::string ProgramOf(const StoredPlan& stored, std::string_view plan_json) try {
  if (!stored.program.empty()) return stored.program;
  const nlohmann::json json = nlohmann::json::parse(plan_json, nullptr, true, true);
  const MeasurementKey& key = stored.profile.key;
  Goal goal{.weight_bits = key.weight_bits,
            .activation_bits = key.activation_bits,
            .integer_io = key.integer_io};
  AddStoredLimits(stored, json, goal);
  PinStoredWidths(stored, json, goal);
  const std::string objective = json.at("minimize");
  if (objective != goal.objective())
    goal.minimize = objective == kError ? kError : FindSize(objective).name;

  Plan plan = stored.verified;
  plan.objective = goal.objective();
  plan.totals[kError] = json.at("accuracy").at("predicted").at("error");
  if (goal.sizes.contains(kLatency)) plan.prices.push_back({.size = kLatency});
  Planner(stored.profile, stored.target, goal).Relax(plan);
  return ProgramText(stored.profile.structure, plan);
} catch (const nlohmann::json::exception&) {
  return "";  // No other export needs these fields, so a plan without them still exports.
} catch (const InputError&) {
  return "";
}

}  // namespace quantplan
