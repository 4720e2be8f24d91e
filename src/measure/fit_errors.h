// Fits posynomials to measured errors, by least squares on their logarithms.
#pragma once

#include <vector>

#include "src/profile/profile.h"

namespace quantplan {

struct ErrorPoint {
  int bits = 0;
  double range = 1;
  double error = 0;
};

// The fit is local: a point counts for less the further its error is above the best of its width.
// It is trusted between the least and the greatest range measured.
ErrorModel FitErrorModel(const std::vector<ErrorPoint>& points);

// Sets the factor and power from the widths' errors.
void FitPowerLaw(const std::vector<WeightWidth>& widths, WeightProfile& profile);

}  // namespace quantplan
