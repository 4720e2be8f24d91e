// What a target charges for each choice of formats. This needs no measurement.
#pragma once

#include <span>

#include "src/plan/allocation_problem.h"
#include "src/targets/target.h"

namespace quantplan {

inline constexpr Resource kWeights = "weights";
inline constexpr Resource kFlash = "flash";
inline constexpr Resource kRam = "ram";
inline constexpr Resource kTraffic = "traffic";
inline constexpr Resource kBops = "bops";

struct CostModel {
  const Structure& structure;
  const Target& target;

  // Gives the problem the rows of every size.
  void AddRows(AllocationProblem& problem) const;
  [[nodiscard]] Amounts Totals(const Allocation& allocation) const;
  // What a limit in percent is a share of.
  [[nodiscard]] Amounts TotalsAt8Bits() const;
};

// A resource that users can limit. Its flag, its JSON fields and its line in the report all come
// from this row.
struct Size {
  Resource name;
  const char* total;  // Its key in plan.json's "totals".
  const char* label;
  std::string_view unit;
  const char* help;
  std::vector<Row> (*rows)(const CostModel& model, const AllocationProblem& problem);
};

std::span<const Size> Sizes();

// Throws InputError, with the names that exist.
const Size& FindSize(std::string_view name);

// As "max_weights".
inline std::string LimitName(Resource size) { return "max_" + std::string(size); }

}  // namespace quantplan
