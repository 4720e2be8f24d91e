#include "src/plan/allowed_formats.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

void AddMenus(const std::vector<std::optional<Pin>>& pins, const std::vector<int>& asked,
              const Target::Widths& widths, const Target& target, std::string_view kind,
              std::vector<AllowedFormats>& menus) {
  const auto require_legal = [&](int bits, const std::string& source) {
    if (bits == kFloatBits ? target.allows_float : std::ranges::count(widths.bits, bits) > 0)
      return;
    throw InputError(
        "{} asks for {} {}s, but the target {} has only {}{}", source,
        bits == kFloatBits ? "float" : std::format("{}-bit", bits), kind, target.name,
        Join(widths.bits),
        target.name == "generic" ? "" : "; --target generic has any width from 2 to 16");
  };
  for (const int bits : asked) require_legal(bits, std::format("--{}-bits", kind));
  AllowedFormats open{asked};
  if (asked.empty()) {
    open = {widths.default_bits, {widths.bits.back()}};
    if (target.allows_float) open.reserve.push_back(kFloatBits);
    std::erase(open.reserve, open.bits.back());
  }
  for (const std::optional<Pin>& pin : pins) {
    if (pin) require_legal(pin->bits, std::format("the pin '{}'", pin->text));
    menus.push_back(pin ? AllowedFormats{{pin->bits}, {}, pin->text} : open);
  }
}

// Keeps the widths that a rule allows. If that leaves none, the tensor takes the nearest legal one
// above, unless it is pinned.
void Restrict(AllowedFormats& menu, const std::vector<int>& legal, const std::string& tensor,
              const std::string& rule) {
  const auto illegal = [&](int bits) {
    return bits != kFloatBits && std::ranges::count(legal, bits) == 0;
  };
  const int widest = menu.bits.back();
  std::erase_if(menu.bits, illegal);
  std::erase_if(menu.reserve, illegal);
  if (!menu.bits.empty()) return;
  if (!menu.pin.empty())
    throw InputError("the pin '{}' cannot hold for {}: {}", menu.pin, tensor, rule);
  if (legal.empty()) throw InputError("no width is legal for {}: {}", tensor, rule);
  menu.bits = {widest < legal.back() ? *std::ranges::lower_bound(legal, widest) : legal.back()};
  std::erase_if(menu.reserve, [&](int bits) { return bits <= menu.bits[0]; });
  menu.rule = rule;
}

void RestrictToOperators(const Structure& structure, const Target& target,
                         std::vector<AllowedFormats>& menus) {
  const size_t weights = structure.weights.size();
  for (const Layer& layer : structure.layers) {
    const std::string& kind = structure.weights[layer.weight].kind;
    const std::vector<int> legal = target.RulesFor(kind).input_bits;
    if (legal.empty()) continue;
    Restrict(menus[weights + layer.input_grid], legal, layer.input,
             std::format("the target's {} layers take inputs of {} bits", kind, Join(legal)));
  }
  std::vector<int> least(weights);
  for (const Pairing& pairing : Pairings(structure, target)) {
    const int narrowest = menus[pairing.grid].bits[0];
    if (narrowest > 8 && narrowest != kFloatBits)
      least[pairing.weight] = std::max(least[pairing.weight], pairing.least_weight_bits);
  }
  for (size_t w = 0; w < weights; ++w) {
    const Weight& weight = structure.weights[w];
    std::vector<int> legal = target.RulesFor(weight.kind).weight_bits;
    if (legal.empty()) legal = target.weights.bits;
    std::erase_if(legal, [&](int bits) { return bits < least[w]; });
    if (legal == target.weights.bits) continue;
    Restrict(menus[w], legal, weight.name,
             std::format("the target's {} weights have {} bits{}", weight.kind, Join(legal),
                         least[w] > 0 ? " beside activations wider than 8" : ""));
  }
}

}  // namespace

std::vector<Pairing> Pairings(const Structure& structure, const Target& target) {
  std::vector<Pairing> pairings;
  const int weights = static_cast<int>(structure.weights.size());
  for (const Layer& layer : structure.layers) {
    const Target::Operator rules = target.RulesFor(structure.weights[layer.weight].kind);
    for (const auto& [grid, least] :
         {std::pair(layer.input_grid, rules.wide_input_needs_weight_bits),
          {layer.output_grid, rules.wide_output_needs_weight_bits}}) {
      if (grid != kNone && least > 0) pairings.push_back({layer.weight, weights + grid, least});
    }
  }
  return pairings;
}

std::vector<AllowedFormats> AllowFormats(const Structure& structure, const Target& target,
                                         const Goal& goal) {
  const Pinned pinned = PropagatePins(structure, goal.pins);
  std::vector<AllowedFormats> menus;
  AddMenus(pinned.weights, goal.weight_bits, target.weights, target, "weight", menus);
  AddMenus(pinned.grids, goal.activation_bits, target.activations, target, "activation", menus);
  if (!target.operators.empty()) RestrictToOperators(structure, target, menus);
  return menus;
}

const std::string& TensorName(const Structure& structure, size_t tensor) {
  const size_t weights = structure.weights.size();
  return tensor < weights ? structure.weights[tensor].name
                          : structure.grids[tensor - weights].tensors[0];
}

}  // namespace quantplan
