#include "src/plan/allowed_formats.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/plan/allowed_types.h"
#include "src/plan/width_ties.h"
#include "src/quantize/rounding_options.h"

namespace quantplan {
namespace {

// For each tensor of one kind: its pin, or else the widths that were asked for, or else the
// target's defaults.
void AllowAsked(TensorId::Kind kind, const std::vector<std::optional<Pin>>& pins,
                const std::vector<int>& asked, const Target& target, AllowedByTensor& allowed) {
  const Target::Widths& widths = kind == TensorId::kWeight ? target.weights : target.activations;
  const char* noun = kind == TensorId::kWeight ? "weight" : "activation";
  const auto legal_format = [&](int bits, const std::string& source) {
    if (bits == kFloatBits ? target.allows_float : std::ranges::count(widths.bits, bits) > 0)
      return FormatOfWidth(bits);
    throw InputError(
        "{} asks for {} {}s, but the target {} has only {}{}", source,
        bits == kFloatBits ? "float" : std::format("{}-bit", bits), noun, target.name,
        Join(widths.bits),
        target.name == "generic" ? "" : "; --target generic has any width from 2 to 16");
  };
  AllowedFormats open;
  for (const int bits : asked.empty() ? widths.default_bits : asked)
    open.defaults.push_back(legal_format(bits, std::format("--{}-bits", noun)));
  if (asked.empty()) {
    open.reserve = {FormatOfWidth(widths.bits.back())};
    if (target.allows_float) open.reserve.push_back(FormatOfWidth(kFloatBits));
    std::erase(open.reserve, open.defaults.back());
  }
  for (int i = 0; const std::optional<Pin>& pin : pins) {
    AllowedFormats& own = allowed.emplace(TensorId{kind, i++}, open).first->second;
    if (pin)
      own = {{legal_format(pin->bits, std::format("the pin '{}'", pin->text))}, {}, pin->text};
  }
}

// Keeps the widths that a rule allows. If that leaves none, the tensor takes the nearest legal one
// above, unless it is pinned.
void Restrict(AllowedFormats& allowed, const std::vector<int>& legal, const std::string& tensor,
              const std::string& rule) {
  const auto illegal = [&](const NumberFormat& format) {
    return !format.is_float() && std::ranges::count(legal, format.bits) == 0;
  };
  const int widest = allowed.defaults.back().bits;
  std::erase_if(allowed.defaults, illegal);
  std::erase_if(allowed.reserve, illegal);
  if (!allowed.defaults.empty()) return;
  if (!allowed.pin.empty())
    throw InputError("the pin '{}' cannot hold for {}: {}", allowed.pin, tensor, rule);
  if (legal.empty()) throw InputError("no width is legal for {}: {}", tensor, rule);
  const int nearest = *std::ranges::lower_bound(legal, std::min(widest, legal.back()));
  allowed.defaults = {FormatOfWidth(nearest)};
  std::erase_if(allowed.reserve,
                [&](const NumberFormat& format) { return format.bits <= nearest; });
  allowed.rule = rule;
}

// Only layers are bound to integers: a microcontroller's CPU can run the other operators in float.
// The checker then reports them.
std::map<int, Pin> TakeFloatPinsBetweenLayers(const Structure& structure, Pinned& pinned) {
  std::map<int, Pin> taken;
  for (int g = 0; structure.on_microcontroller() && g < std::ssize(pinned.grids); ++g) {
    std::optional<Pin>& pin = pinned.grids[g];
    const bool is_of_layer = std::ranges::any_of(structure.layers, [&](const Layer& layer) {
      return layer.input_grid == g || layer.output_grid == g;
    });
    if (pin && pin->bits == kFloatBits && !is_of_layer)
      taken[g] = *std::exchange(pin, std::nullopt);
  }
  return taken;
}

// On a chip without floats, an operator with no 16-bit kernel rounds its tensors to 8 bits whatever
// their grids. A pin still holds for their other readers.
void RestrictToKernels(const Structure& structure, AllowedByTensor& allowed) {
  if (!structure.deployment || !structure.deployment->avoids_floats) return;
  for (const StepKernel& kernel : structure.deployment->kernels) {
    if (kernel.widest_bits != 8) continue;
    for (const std::vector<int>* tensors : {&kernel.operands, &kernel.results}) {
      for (const int a : *tensors) {
        const Activation& activation = structure.activations[a];
        AllowedFormats& own = allowed.at({TensorId::kGrid, activation.grid});
        if (own.pin.empty())
          Restrict(own, {8}, activation.name, std::format("{} has no 16-bit kernel", kernel.op));
      }
    }
  }
}

void RestrictToOperators(const Structure& structure, const Target& target,
                         AllowedByTensor& allowed) {
  for (const Layer& layer : structure.layers) {
    const std::string& kind = structure.weights[layer.weight].kind;
    const std::vector<int> legal = target.RulesFor(kind).input_bits;
    if (legal.empty()) continue;
    Restrict(allowed.at({TensorId::kGrid, layer.input_grid}), legal, layer.input,
             std::format("the target's {} layers take inputs of {} bits", kind, Join(legal)));
  }
  // Beside a grid that can only be wide, a pairing is a limit on the weight alone.
  std::vector<int> least(structure.weights.size());
  for (const auto& [weight, grid, bits] : Pairings(structure, target)) {
    const NumberFormat& narrowest = allowed.at(grid).defaults[0];
    if (narrowest.is_wide_integer()) least[weight.index] = std::max(least[weight.index], bits);
  }
  for (int w = 0; w < std::ssize(least); ++w) {
    const Weight& weight = structure.weights[w];
    std::vector<int> legal = target.RulesFor(weight.kind).weight_bits;
    if (legal.empty()) legal = target.weights.bits;
    std::erase_if(legal, [&](int bits) { return bits < least[w]; });
    Restrict(allowed.at({TensorId::kWeight, w}), legal, weight.name,
             std::format("the target's {} weights have {} bits{}", weight.kind, Join(legal),
                         least[w] > 0 ? " beside activations wider than 8" : ""));
  }
}

// The widths in a list of formats.
std::vector<int> WidthsIn(const std::vector<NumberFormat>& formats) {
  std::vector<int> widths;
  widths.reserve(formats.size());
  for (const NumberFormat& format : formats) widths.push_back(format.bits);
  return widths;
}

// The one width of tied tensors that have no default in common: that of a pin, or else the widest
// that any of them needs.
int SettleWidth(const WidthTie& tie, const AllowedByTensor& allowed) {
  int width = 0;
  for (const TensorId id : tie.tensors) {
    const AllowedFormats& own = allowed.at(id);
    if (!own.pin.empty()) return own.defaults[0].bits;
    width = std::max(width, own.defaults[0].bits);
  }
  return width;
}

// Leaves tied tensors the widths that all of them may take. Returns whether any had to leave all of
// its defaults.
bool RestrictToTie(const Structure& structure, const Target& target, const WidthTie& tie,
                   AllowedByTensor& allowed) {
  std::vector<int> defaults = target.activations.bits, any = defaults;
  for (const TensorId id : tie.tensors) {
    const std::vector<int> usual = WidthsIn(allowed.at(id).defaults);
    const std::vector<int> reserve = WidthsIn(allowed.at(id).reserve);
    std::erase_if(defaults, [&](int bits) { return std::ranges::count(usual, bits) == 0; });
    std::erase_if(any, [&](int bits) {
      return std::ranges::count(usual, bits) + std::ranges::count(reserve, bits) == 0;
    });
  }
  const bool is_unsettled = defaults.empty();
  if (is_unsettled) defaults = {SettleWidth(tie, allowed)};
  std::erase_if(any, [&](int bits) { return bits <= defaults.back(); });

  const std::string rule = std::format("the target cannot change width at {}", tie.place);
  for (const TensorId id : tie.tensors) {
    const bool exists = std::ranges::includes(
        (id.is_weight() ? target.weights : target.activations).bits, defaults);
    AllowedFormats& own = allowed.at(id);
    Restrict(own, exists ? defaults : std::vector<int>{}, structure.NameOf(id), rule);
    own.reserve.clear();
    for (const int bits : any) own.reserve.push_back(FormatOfWidth(bits));
  }
  return is_unsettled;
}

// A tie can widen a grid, whose layers may then need wider weights. Should that unsettle a tie
// again, the target's rules contradict each other.
void RestrictToTies(const Structure& structure, const Target& target, AllowedByTensor& allowed) {
  const std::vector<WidthTie> ties = WidthTies(structure, target);
  if (ties.empty()) return;
  for (const WidthTie& tie : ties) RestrictToTie(structure, target, tie, allowed);
  RestrictToOperators(structure, target, allowed);
  for (const WidthTie& tie : ties) {
    if (!RestrictToTie(structure, target, tie, allowed)) continue;
    throw InputError("the target cannot change width at {}, and its other rules need it to",
                     tie.place);
  }
}

// QuantizeLinear makes no 16-bit integers before opset 21.
void RestrictToOldOpset(const Structure& structure, const Goal& goal, AllowedByTensor& allowed) {
  const auto is_wide = std::mem_fn(&NumberFormat::is_wide_integer);
  for (auto& [id, own] : allowed) {
    if (id.is_weight()) continue;
    std::erase_if(own.reserve, is_wide);
    std::erase_if(own.defaults, is_wide);
    if (own.defaults.empty()) {
      throw InputError(
          "--opset {} has no activations wider than 8 bits, which '{}' needs. Opset {} has.",
          goal.opset, structure.NameOf(id), kLeastOpset);
    }
  }
}

}  // namespace

std::vector<Pairing> Pairings(const Structure& structure, const Target& target) {
  std::vector<Pairing> pairings;
  for (const Layer& layer : structure.layers) {
    const Target::Operator rules = target.RulesFor(structure.weights[layer.weight].kind);
    for (const auto& [grid, least] :
         {std::pair(layer.input_grid, rules.wide_input_needs_weight_bits),
          {layer.output_grid, rules.wide_output_needs_weight_bits}}) {
      if (grid != kNone && least > 0)
        pairings.push_back({{TensorId::kWeight, layer.weight}, {TensorId::kGrid, grid}, least});
    }
  }
  return pairings;
}

AllowedByTensor AllowFormats(const Structure& structure, const Target& target, const Goal& goal) {
  if (structure.is_gguf()) return AllowBlockTypes(structure, target, goal);
  Pinned pinned = PropagatePins(structure, goal.pins);
  const std::map<int, Pin> between_layers = TakeFloatPinsBetweenLayers(structure, pinned);
  AllowedByTensor allowed;
  AllowAsked(TensorId::kWeight, pinned.weights, goal.weight_bits, target, allowed);
  AllowAsked(TensorId::kGrid, pinned.grids, goal.activation_bits, target, allowed);
  for (const auto& [grid, pin] : between_layers)
    allowed.at({TensorId::kGrid, grid}) = {{NumberFormat{}}, {}, pin.text};
  RestrictToKernels(structure, allowed);
  RestrictToOperators(structure, target, allowed);
  RestrictToTies(structure, target, allowed);
  if (goal.HasOldOpset()) RestrictToOldOpset(structure, goal, allowed);
  // Whether a width has blocks depends on the weight.
  for (int w = 0; const Weight& weight : structure.weights) {
    AllowedFormats& own = allowed.at({TensorId::kWeight, w++});
    for (auto* formats : {&own.defaults, &own.reserve}) {
      for (NumberFormat& format : *formats) format = WeightFormat(target, weight, format.bits);
    }
  }
  return allowed;
}

}  // namespace quantplan
