#include "src/profile/profile.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"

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
  const bool symmetric = grid.symmetric || bits >= target.symmetric_from_bits;
  const bool by_sign = symmetric || target.activation_storage == Target::Storage::kBySign;
  const CodeRange integers{bits, grid.signed_storage || (by_sign && low < 0), false,
                           target.activation_rounding};
  if (const auto fixed = target.fixed_outputs.find(grid.fixed);
      fixed != target.fixed_outputs.end()) {
    const auto given = std::ranges::find(fixed->second, bits, &Target::FixedGrid::bits);
    if (given != fixed->second.end())
      return {integers, static_cast<float>(given->scale), given->zero_point};
  }
  const float share = high == low ? 1 : static_cast<float>(range) / (high - low);
  const auto [from, to] =
      symmetric && high != low ? std::pair(low * share, high * share) : Interval(range);
  Quantizer quantizer =
      symmetric ? Quantizer::Symmetric(integers, from, to) : Quantizer::Affine(integers, from, to);
  quantizer.scale = std::max(quantizer.scale, static_cast<float>(target.least_scale));
  if (target.power_of_two_activations) quantizer.scale = PowerOfTwoAbove(quantizer.scale);
  return quantizer;
}

Target TargetOf(const MeasurementKey& key) {
  return key.target_file.empty() ? FindFirstRevision(key.target) : ReadTarget(key.target_file);
}

const WeightWidth* FindWidth(const WeightProfile& weight, const NumberFormat& format) {
  const auto found = std::ranges::find(weight.widths, format.name, &WeightWidth::format);
  return found == weight.widths.end() ? nullptr : &*found;
}

const GridWidth* FindWidth(const GridProfile& grid, int bits) {
  const auto found = std::ranges::find(grid.widths, bits, &GridWidth::bits);
  return found == grid.widths.end() ? nullptr : &*found;
}

double ErrorOf(const Profile& profile, TensorId id, const NumberFormat& format) {
  if (format.is_float()) return 0;
  if (format.block_type && !FindWidth(profile.weights[id.index], format)) {
    throw InputError("the profile does not have {} as {}: plan from the model again",
                     profile.structure.NameOf(id), format.name);
  }
  const auto error = [&](const auto& tensor, const auto& wanted) {
    if (const auto* width = FindWidth(tensor, wanted)) return width->error;
    const auto measured =
        std::views::transform(tensor.widths, [](const auto& w) { return w.bits; });
    throw InputError("the profile has {} at {} bits, but not at {}: plan from the model again",
                     profile.structure.NameOf(id), Join(measured), format.bits);
  };
  return id.is_weight() ? error(profile.weights[id.index], format)
                        : error(profile.grids[id.index], format.bits);
}

}  // namespace quantplan
