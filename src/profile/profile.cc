#include "src/profile/profile.h"

#include <algorithm>
#include <cmath>

namespace quantplan {

double ErrorModel::At(double range, double bits) const {
  return rounding * std::pow(range / std::exp2(bits), 2) +
         clipping * std::pow(range / reference, -power);
}

double ErrorModel::BestRange(double bits) const {
  const double at_reference = rounding * std::pow(reference / std::exp2(bits), 2);
  if (at_reference == 0) return most;
  const double ratio = std::pow(power * clipping / (2 * at_reference), 1 / (power + 2));
  return std::clamp(reference * ratio, least, most);
}

std::pair<float, float> GridProfile::Interval(double range) const {
  const auto width = static_cast<float>(range);
  if (high == low) return {0, width};
  if (width >= high - low) return {low * (width / (high - low)), high * (width / (high - low))};
  const float shorter = std::min({-low, high, width / 2});
  return -low < high ? std::pair(-shorter, width - shorter) : std::pair(shorter - width, shorter);
}

}  // namespace quantplan
