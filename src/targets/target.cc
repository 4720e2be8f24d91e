#include "src/targets/target.h"

#include <nlohmann/json.hpp>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/targets/built_in.h"

namespace quantplan {

NLOHMANN_JSON_SERIALIZE_ENUM(Rounding, {{Rounding::kHalfToEven, "half_to_even"},
                                        {Rounding::kHalfAwayFromZero, "half_away_from_zero"},
                                        {Rounding::kHalfUp, "half_up"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Target::Widths, bits, default_bits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target, name, description, weights, activations,
                                                per_channel, narrow_range_from_bits, rounding,
                                                bias_bits, stores_implied_constants,
                                                writes_packed_weights, accumulator_bits,
                                                integer_kernels_up_to_bits, alignment)

const std::vector<Target>& BuiltInTargets() {
  static const auto kTargets = nlohmann::json::parse(kBuiltInTargets).get<std::vector<Target>>();
  return kTargets;
}

const Target& FindTarget(const std::string& name) {
  std::vector<std::string> names;
  for (const Target& target : BuiltInTargets()) {
    if (target.name == name) return target;
    names.push_back(target.name);
  }
  throw InputError("there is no target '{}': choose from {}", name, Join(names));
}

}  // namespace quantplan
