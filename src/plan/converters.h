// The converters of an analog core. Only their own limit couples them, and their error adds to that
// of the tensors, so they are planned first and alone.
#pragma once

#include "src/plan/plan.h"

namespace quantplan {

inline constexpr double kDefaultAdcBits = 8;

struct Converters {
  std::vector<ConverterPlan> layers;
  double error = 0;
  double elasticity = 0;  // Of that error, to the limit.
};

// Each layer's width and each tile's range, for the least error at a mean of at most `mean_bits`
// over the conversions. The narrowest width must be within that.
Converters PlanConverters(const Profile& profile, const Target& target, double mean_bits);

}  // namespace quantplan
