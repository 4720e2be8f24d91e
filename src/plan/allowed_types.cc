#include "src/plan/allowed_types.h"

#include <algorithm>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/quantize/block_types.h"

namespace quantplan {
namespace {

using BlockTypes = std::vector<NumberFormat>;

BlockTypes OfWidths(BlockTypes types, const std::vector<int>& widths) {
  std::erase_if(types,
                [&](const auto& type) { return std::ranges::count(widths, type.bits) == 0; });
  return types;
}

std::string TypeNames(std::span<const NumberFormat> types) {
  return Join(types | std::views::transform(&NumberFormat::name));
}

// The types that both the weight's rows and the target allow.
BlockTypes LegalTypes(const Weight& weight, const Target& target) {
  const std::vector<int> of_kind = target.RulesFor(weight.kind).weight_bits;
  return OfWidths(BlockFormatsFor(weight.shape.back()),
                  of_kind.empty() ? target.weights.bits : of_kind);
}

bool IsNamedBy(const Pin& pin, const NumberFormat& type) {
  return pin.type.empty() ? type.bits == pin.bits : LowerCase(type.name) == pin.type;
}

AllowedFormats AllowPinned(const Weight& weight, const Target& target, const Pin& pin) {
  if (pin.bits == kFloatBits) {
    if (target.allows_float) return {.defaults = {NumberFormat{}}, .pin = pin.text};
    throw InputError("the pin '{}' asks for float weights, which the target {} does not allow",
                     pin.text, target.name);
  }
  const auto is_named = std::bind_front(IsNamedBy, pin);
  const auto named = std::ranges::find_if(BlockFormats(), is_named);
  if (named == BlockFormats().end()) {
    throw InputError("the pin '{}' matches none of the types {}", pin.text,
                     TypeNames(BlockFormats()));
  }
  const BlockTypes legal = LegalTypes(weight, target);
  AllowedFormats allowed{.pin = pin.text};
  std::ranges::copy_if(legal, std::back_inserter(allowed.defaults), is_named);
  if (!allowed.defaults.empty()) return allowed;

  std::string reason = std::format("the target {} does not allow it", target.name);
  if (std::ranges::none_of(BlockFormatsFor(weight.shape.back()), is_named)) {
    reason = std::format("its rows have {} weights, and {} needs a multiple of {}",
                         weight.shape.back(), named->name, named->block_size);
  }
  throw InputError("the pin '{}' cannot hold for {}: {}. It can be {}", pin.text, weight.name,
                   reason, legal.empty() ? "float alone" : TypeNames(legal));
}

AllowedFormats AllowUnpinned(const Weight& weight, const Target& target, const Goal& goal) {
  const BlockTypes legal = LegalTypes(weight, target);
  if (legal.empty()) {
    return {.defaults = {NumberFormat{}},
            .rule = std::format("no type fits rows of {}", weight.shape.back())};
  }
  const bool are_asked = !goal.weight_bits.empty();
  const std::vector<int>& widths = are_asked ? goal.weight_bits : target.weights.default_bits;
  AllowedFormats allowed{.defaults = OfWidths(legal, widths)};
  if (allowed.defaults.empty()) {
    // As on any target, the weight takes the nearest legal width above those that were asked for.
    const int wanted = std::min(widths.back(), legal.back().bits);
    const int nearest = std::ranges::lower_bound(legal, wanted, {}, &NumberFormat::bits)->bits;
    allowed.defaults = OfWidths(legal, {nearest});
    allowed.rule = std::format("no type of {} bits fits it", Join(widths));
  }
  if (are_asked) return allowed;
  if (legal.back() > allowed.defaults.back()) allowed.reserve.push_back(legal.back());
  if (target.allows_float) allowed.reserve.emplace_back();
  return allowed;
}

}  // namespace

AllowedByTensor AllowBlockTypes(const Structure& structure, const Target& target,
                                const Goal& goal) {
  for (const int bits : goal.weight_bits) {
    if (std::ranges::count(target.weights.bits, bits) > 0) continue;
    throw InputError("--weight-bits asks for {}-bit weights, but the target {} has only {}", bits,
                     target.name, Join(target.weights.bits));
  }
  const Pinned pinned = PropagatePins(structure, goal.pins);
  AllowedByTensor allowed;
  for (int w = 0; w < std::ssize(structure.weights); ++w) {
    const Weight& weight = structure.weights[w];
    const std::optional<Pin>& pin = pinned.weights[w];
    allowed[{TensorId::kWeight, w}] =
        pin ? AllowPinned(weight, target, *pin) : AllowUnpinned(weight, target, goal);
  }
  for (int g = 0; g < std::ssize(structure.grids); ++g)
    allowed[{TensorId::kGrid, g}] = {.defaults = {NumberFormat{}}};
  return allowed;
}

}  // namespace quantplan
