#include "src/pipeline/measure.h"

#include <algorithm>
#include <ranges>

#include "src/base/text.h"
#include "src/formats/onnx/onnx.h"
#include "src/pipeline/deploy.h"
#include "src/plan/allowed_formats.h"
#include "src/store/cache.h"

namespace quantplan {
namespace {

// A pinned tensor is measured in the open formats too, so that the profile serves other pins.
WantedWidths WidthsToMeasure(const PlanningInputs& inputs) {
  Goal unpinned = inputs.goal;
  unpinned.pins.clear();
  unpinned.opset = 0;
  const AllowedByTensor pinned =
      AllowFormats(inputs.analyzed.structure, inputs.target, inputs.goal);
  WantedWidths widths;
  for (const auto& [id, open] : AllowFormats(inputs.analyzed.structure, inputs.target, unpinned)) {
    std::set<NumberFormat> formats;
    for (const auto* list : {&pinned.at(id).defaults, &open.defaults, &open.reserve})
      formats.insert(list->begin(), list->end());
    std::erase_if(formats, [](const NumberFormat& format) { return format.is_float(); });
    // A profile has an error model for every grid, even one that can only be float.
    if (formats.empty())
      formats.insert(FormatOfWidth(inputs.target.activations.default_bits.back()));
    if (id.is_weight()) {
      widths.weights.push_back(std::move(formats));
    } else {
      std::set<int>& bits = widths.grids.emplace_back();
      for (const NumberFormat& format : formats) bits.insert(format.bits);
    }
  }
  return widths;
}

// Makes the rewrites that help, and says so.
Names TryRewrites(PlanningInputs& inputs) {
  const Setting setting = inputs.setting();
  const Target& target = inputs.target;
  const Goal& goal = inputs.goal;
  const std::vector<int>& weights =
      goal.weight_bits.empty() ? target.weights.default_bits : goal.weight_bits;
  std::vector<int> grids =
      goal.activation_bits.empty() ? target.activations.default_bits : goal.activation_bits;
  const bool weights_only = grids == std::vector{kFloatBits};
  // At wider formats a rewrite has too little error to gain on.
  std::erase_if(grids, [&](int bits) { return bits > std::max(8, grids[0]); });
  // Uneven weights hurt most at their narrowest. Activations seldom get their narrowest width.
  RewriteTrial trial{inputs.outputs,
                     inputs.key.metric,
                     weights[0],
                     std::min(grids[(grids.size() - 1) / 2], 16),
                     inputs.samples.calibration,
                     setting};
  Names notes;
  if (const int pairs = TryEqualizing(inputs.analyzed, trial); pairs > 0) {
    notes.push_back(
        std::format("Channels were equalised between {} pair{} of layers; the scales are for the "
                    "equalised weights.",
                    pairs, pairs > 1 ? "s" : ""));
  }
  if (weights_only || inputs.key.integer_io || target.products_write_integers) return notes;
  // Outliers matter where the weights are wide enough for the activations' error to show.
  trial.weight_bits = std::clamp(8, weights.front(), weights.back());
  if (const int moved = TrySmoothing(inputs.analyzed, trial); moved > 0) {
    notes.push_back(std::format("The outliers of {} layer input{} were moved into the weights.",
                                moved, moved > 1 ? "s" : ""));
  }
  return notes;
}

int64_t GraphBytes(const PlanningInputs& inputs) {
  const Structure& structure = inputs.analyzed.structure;
  Model bare = inputs.analyzed.model;
  for (auto& [name, tensor] : bare.constants) tensor = Tensor(tensor.type(), {0});
  return std::ssize(WriteOnnx(bare)) + structure.other_constant_bytes;
}

Measurement MeasureAfresh(PlanningInputs& inputs) {
  const Names rewrites = TryRewrites(inputs);
  Measurement measurement = Measure(inputs.analyzed, inputs.outputs, WidthsToMeasure(inputs),
                                    inputs.samples.calibration, inputs.setting(), inputs.key);
  Profile& profile = measurement.profile;
  if (inputs.blueprint) {
    CalibrateCosts(inputs, measurement);
  } else {
    profile.structure.graph_bytes = GraphBytes(inputs);
  }
  profile.notes.insert(profile.notes.begin(), rewrites.begin(), rewrites.end());
  if (inputs.key.data_hash.empty()) {
    profile.warnings.emplace(profile.warnings.begin(),
                             "without --calib, ranges and errors come from random inputs. The "
                             "sizes hold, but the model is unlikely to be accurate.");
  }
  return measurement;
}

// The key, and what it leaves to the release and the pins: the target's rules, and the formats.
// Vela's figures are in a profile too.
std::string CacheKey(const PlanningInputs& inputs) {
  std::string text = WriteKey(inputs.key) + WriteTarget(inputs.target);
  if (inputs.vela) text += inputs.vela->program();
  const WantedWidths widths = WidthsToMeasure(inputs);
  for (const auto& formats : widths.weights)
    text += Join(formats | std::views::transform(&NumberFormat::name)) + ";";
  for (const std::set<int>& bits : widths.grids) text += Join(bits) + ";";
  return text;
}

}  // namespace

Measurement MeasureOrRecall(PlanningInputs& inputs) {
  if (inputs.cache.empty()) return MeasureAfresh(inputs);
  const CacheEntry entry(inputs.cache, CacheKey(inputs), inputs.workers);
  if (std::optional<Measurement> kept = entry.Read(inputs.outputs, inputs.analyzed))
    return std::move(*kept);
  Measurement measurement = MeasureAfresh(inputs);
  entry.Write(inputs.analyzed.model, measurement);
  return measurement;
}

}  // namespace quantplan
