// Rounding for inner loops: the mode is chosen once, outside, so that the loop can be vectorised.
#pragma once

#include <cmath>

#include "src/targets/target.h"

namespace quantplan {

// Unlike std::clamp, this compiles to vector instructions, and sends NaN to `low`.
inline float Clamp(float value, float low, float high) {
  value = value > low ? value : low;
  return value < high ? value : high;
}

// Returns use(round), where round(x) is the whole number nearest to x.
template <typename Use>
auto WithRounding(Rounding rounding, Use use) {
  // Not floor(x + 0.5): that sum rounds 0.49999997 up to 1.
  constexpr auto kHalfUp = [](float x) {
    const float below = std::floor(x);
    return x - below >= 0.5F ? below + 1 : below;
  };
  switch (rounding) {
    case Rounding::kHalfUp:
      return use(kHalfUp);
    case Rounding::kHalfAwayFromZero:
      return use([=](float x) { return std::copysign(kHalfUp(std::abs(x)), x); });
    case Rounding::kHalfToEven:
      break;
  }
  return use([](float x) { return std::nearbyint(x); });
}

}  // namespace quantplan
