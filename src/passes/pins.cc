#include "src/passes/pins.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/passes/detach_readers.h"

namespace quantplan {
namespace {

// A name may itself hold brackets or stars, so it also matches when typed as it is.
bool Matches(const Pin& pin, const Names& names) {
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return MatchesGlob(pin.glob, name); });
}

Names NamesOfWeight(const Weight& weight, const Structure& structure) {
  Names names = {weight.name};
  for (const int layer : weight.layers) names.push_back(structure.layers[layer].name);
  names.insert(names.end(), weight.readers.begin(), weight.readers.end());
  return names;
}

// An alias counts only if a pin has it as it is. Patterns were written for the tensors that are
// stored.
Names NamesOfGrid(int grid, const Structure& structure, const std::vector<Pin>& pins) {
  Names names = structure.grids[grid].tensors;
  if (std::string input = NameBeforeMul(structure, names[0]); input != names[0])
    names.push_back(std::move(input));
  if (!structure.deployment) return names;
  const std::map<std::string, int>& aliases = structure.deployment->aliases;
  for (const Pin& pin : pins) {
    if (aliases.contains(pin.glob) && aliases.at(pin.glob) == grid) names.push_back(pin.glob);
  }
  return names;
}

// A GGUF file has no grids, and its tensors' names are the ones that its users know.
void RequireMatchInGguf(const Pin& pin, const Structure& structure) {
  Names examples;
  for (const Weight& weight : structure.weights) {
    if (Matches(pin, NamesOfWeight(weight, structure))) return;
    examples.push_back(weight.name);
  }
  throw InputError(
      "the pin '{}' matches no weight matrix. Names here are like {}; `quantplan inspect` lists "
      "them all",
      pin.text, Join(examples | std::views::take(3)));
}

void RequireMatch(const Pin& pin, const Structure& structure) {
  if (structure.is_gguf()) return RequireMatchInGguf(pin, structure);
  if (!pin.type.empty()) {
    throw InputError("the pin '{}' names a type of GGUF files: here, write NAME=BITS or NAME=float",
                     pin.text);
  }
  Names names;
  for (const Layer& layer : structure.layers) names.push_back(layer.name);
  for (const Weight& weight : structure.weights) {
    names.push_back(weight.name);
    names.insert(names.end(), weight.readers.begin(), weight.readers.end());
  }
  for (int g = 0; g < std::ssize(structure.grids); ++g)
    std::ranges::move(NamesOfGrid(g, structure, {pin}), std::back_inserter(names));
  if (Matches(pin, names)) return;
  for (const Layer& layer : structure.layers) {
    if (layer.sum != layer.output && Matches(pin, {layer.sum})) {
      throw InputError("the pin '{}' matches {}, which is never stored: its layer writes {}",
                       pin.text, layer.sum, layer.output);
    }
  }
  for (const Activation& activation : structure.activations) {
    if (!Matches(pin, {activation.name})) continue;
    if (pin.bits == kFloatBits) return;
    throw InputError("the pin '{}' matches only {}, which is not quantized: {}", pin.text,
                     activation.name, activation.why);
  }
  throw InputError(
      "the pin '{}' matches no layer or tensor. Names here are like {}; "
      "`quantplan inspect` lists them all",
      pin.text, Join(names | std::views::take(3)));
}

}  // namespace

bool MatchesGlob(const std::string& glob, const std::string& name) {
  return name == glob || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

Pin ParsePin(const std::string& text) {
  const size_t equals = text.rfind('=');
  Pin pin{.glob = std::string(Trim(text.substr(0, equals))), .text = text};
  std::string_view width =
      equals == std::string::npos ? "" : Trim(std::string_view(text).substr(equals + 1));
  if (width == "float") return pin;
  const std::string type = LowerCase(width);
  if (type == "f16" || type == "bf16" || type == "f32") {
    pin.type = type;
    return pin;
  }
  // The name of a block type has the width of its codes after the Q.
  if (type.starts_with('q') || type.starts_with("iq")) {
    pin.type = type;
    width = width.substr(type.find('q') + 1, 1);
  }
  if (width.starts_with('u') || width.starts_with('s')) {
    pin.sign = width[0] == 'u' ? Pin::Sign::kUnsigned : Pin::Sign::kSigned;
    width.remove_prefix(1);
  }
  const auto [end, error] = std::from_chars(width.begin(), width.end(), pin.bits);
  if (error != std::errc() || end != width.end()) {
    throw InputError(
        "cannot read the pin '{}': write NAME=BITS or NAME=float, as in conv*=8, or for a GGUF "
        "model NAME=TYPE, as in *ffn_down*=Q6_K",
        text);
  }
  return pin;
}

const Pin* LastMatch(const std::vector<Pin>& pins, const Names& names) {
  for (const Pin& pin : pins | std::views::reverse) {
    if (Matches(pin, names)) return &pin;
  }
  return nullptr;
}

Pinned PropagatePins(const Structure& structure, const std::vector<Pin>& pins) {
  for (const Pin& pin : pins) RequireMatch(pin, structure);
  Pinned pinned;
  for (const Weight& weight : structure.weights) {
    const Pin* pin = LastMatch(pins, NamesOfWeight(weight, structure));
    if (pin && pin->sign == Pin::Sign::kUnsigned) {
      throw InputError("the pin '{}' matches {}, but weights are signed", pin->text, weight.name);
    }
    pinned.weights.push_back(pin ? std::optional(*pin) : std::nullopt);
  }
  if (structure.is_gguf()) {
    pinned.grids.resize(structure.grids.size());
    return pinned;
  }
  for (int g = 0; const Grid& grid : structure.grids) {
    std::optional<Pin>& chosen = pinned.grids.emplace_back();
    for (const std::string& tensor : NamesOfGrid(g++, structure, pins)) {
      const Pin* pin = LastMatch(pins, {tensor});
      if (pin && chosen && (pin->bits != chosen->bits || pin->sign != chosen->sign)) {
        throw InputError("the pins '{}' and '{}' differ, but {} share one grid", chosen->text,
                         pin->text, Join(grid.tensors));
      }
      if (pin) chosen = *pin;
    }
  }
  return pinned;
}

}  // namespace quantplan
