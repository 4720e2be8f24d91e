#include "src/plan/menu.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

void AddMenus(const std::vector<std::optional<Pin>>& pins, const std::vector<int>& asked,
              const Target::Widths& widths, const Target& target, std::string_view kind,
              std::vector<Menu>& menus) {
  const auto require_legal = [&](int bits, const std::string& source) {
    if (std::ranges::count(widths.bits, bits) > 0) return;
    throw InputError("{} asks for {}-bit {}s, but the target {} has only {}{}", source, bits, kind,
                     target.name, Join(widths.bits),
                     target.name == "generic" ? "" : "; --target generic has any width from 2 to 16");
  };
  for (const int bits : asked) require_legal(bits, std::format("--{}-bits", kind));
  Menu open{asked};
  if (asked.empty()) {
    open = {widths.default_bits, {widths.bits.back(), kFloatBits}};
    std::erase(open.reserve, open.bits.back());
  }
  for (const std::optional<Pin>& pin : pins) {
    if (pin && pin->bits != kFloatBits) require_legal(pin->bits, std::format("the pin '{}'", pin->text));
    menus.push_back(pin ? Menu{{pin->bits}, {}, pin->text} : open);
  }
}

}  // namespace

std::vector<Menu> MakeMenus(const Structure& structure, const Target& target, const Goal& goal) {
  const Pinned pinned = PropagatePins(structure, goal.pins);
  std::vector<Menu> menus;
  AddMenus(pinned.weights, goal.weight_bits, target.weights, target, "weight", menus);
  AddMenus(pinned.grids, goal.activation_bits, target.activations, target, "activation", menus);
  return menus;
}

const std::string& TensorName(const Structure& structure, size_t tensor) {
  const size_t weights = structure.weights.size();
  return tensor < weights ? structure.weights[tensor].name : structure.grids[tensor - weights].tensors[0];
}

}  // namespace quantplan
