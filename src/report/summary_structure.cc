#include <algorithm>

#include "src/base/text.h"
#include "src/report/summary.h"
#include "src/report/summary_gguf.h"

namespace quantplan {
namespace {

TextTable StepTable(const Structure& structure) {
  TextTable table{
      "Steps", "lllllr", {{"Step", "Operators", "Reads", "Writes", "Weights", "Live bytes"}}};
  for (size_t s = 0; s < structure.steps.size(); ++s) {
    const Step& step = structure.steps[s];
    double live = 0;
    for (const int a : structure.live[s]) {
      const Activation& activation = structure.activations[a];
      live += static_cast<double>(activation.elements) *
              (activation.grid == kNone ? activation.type_bits : 8) / 8;
    }
    const std::string weights =
        step.layer == kNone ? "" : structure.weights[structure.layers[step.layer].weight].name;
    table.rows.push_back({step.nodes[0], Join(step.ops, "+"), Join(step.inputs), Join(step.outputs),
                          weights, Grouped(live)});
  }
  return table;
}

}  // namespace

Summary SummarizeStructure(const Structure& structure, const std::vector<Pin>& pins) {
  if (structure.is_gguf()) return SummarizeGgufStructure(structure, pins);
  const Pinned pinned = PropagatePins(structure, pins);
  const auto pin_text = [](const std::optional<Pin>& pin) { return pin ? pin->text : ""; };
  TextTable weights{
      "Weights", "llrrll", {{"Weight", "Shape", "Channel axis", "MACs", "Bias", "Pin"}}};
  for (size_t w = 0; w < structure.weights.size(); ++w) {
    const Weight& weight = structure.weights[w];
    double macs = 0;
    for (const int l : weight.layers) macs += static_cast<double>(structure.layers[l].macs);
    weights.rows.push_back({weight.name, ShapeText(weight.shape), std::to_string(weight.axis),
                            Grouped(macs),
                            weight.layers.empty() ? "" : structure.layers[weight.layers[0]].bias,
                            pin_text(pinned.weights[w])});
  }
  TextTable activations{
      "Activations", "llrlll", {{"Activation", "Shape", "Grid", "Why", "Sign", "Pin"}}};
  for (const Activation& a : structure.activations) {
    const bool on_grid = a.grid != kNone;
    activations.rows.push_back(
        {a.name, ShapeText(a.shape), on_grid ? std::to_string(a.grid) : "none", a.why,
         std::format("{}: {}", a.never_negative ? "unsigned" : "signed", a.why_sign),
         on_grid ? pin_text(pinned.grids[a.grid]) : ""});
  }
  return {
      {StepTable(structure), weights, activations},
      {"Steps are in the order of execution. Live bytes take each tensor on a grid at 8 bits."}};
}

}  // namespace quantplan
