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

Quantizer GridProfile::GridFor(const Target& target, const Grid& grid, int bits,
                               double range) const {
  const bool symmetric = bits >= target.symmetric_from_bits;
  const bool by_sign = symmetric || target.activation_storage == Target::Storage::kBySign;
  const CodeRange format{bits, grid.signed_storage || (by_sign && low < 0), false,
                         target.activation_rounding};
  if (const auto fixed = target.fixed_outputs.find(grid.fixed);
      fixed != target.fixed_outputs.end()) {
    const auto given = std::ranges::find(fixed->second, bits, &Target::FixedGrid::bits);
    if (given != fixed->second.end())
      return {format, static_cast<float>(given->scale), given->zero_point};
  }
  const float share = high == low ? 1 : static_cast<float>(range) / (high - low);
  const auto [from, to] =
      symmetric && high != low ? std::pair(low * share, high * share) : Interval(range);
  Quantizer quantizer =
      symmetric ? Quantizer::Symmetric(format, from, to) : Quantizer::Affine(format, from, to);
  quantizer.scale = std::max(quantizer.scale, static_cast<float>(target.least_scale));
  if (target.power_of_two_activations) quantizer.scale = PowerOfTwoAbove(quantizer.scale);
  return quantizer;
}

Target TargetOf(const Profile& profile) {
  return profile.target_file.empty() ? FindTarget(profile.target) : ReadTarget(profile.target_file);
}

}  // namespace quantplan
