#pragma once

#include <vector>

#include "src/profile/profile.h"

namespace quantplan {

// A chain of layers with seeded sizes and errors, measured at these widths. Each layer's input
// stays live through the next step too, as on a residual branch.
Profile RandomProfile(unsigned seed, int layers, const std::vector<int>& widths);

}  // namespace quantplan
