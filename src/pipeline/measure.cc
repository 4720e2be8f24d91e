#include "src/pipeline/measure.h"

#include <algorithm>
#include <ranges>

#include "src/base/text.h"
#include "src/formats/onnx/onnx.h"
#include "src/measure/scale_channels.h"
#include "src/pipeline/check_source.h"
#include "src/pipeline/deploy.h"
#include "src/plan/allowed_formats.h"
#include "src/plan/left_in_float.h"
#include "src/plan/placement.h"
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

Editable EditableIn(const PlanningInputs& inputs, const ChannelWidths& widths) {
  // A TFLite file takes its other constants from its source.
  if (inputs.blueprint) return Editable::kLayers;
  const bool has_float_steps = !inputs.key.integer_io && !inputs.target.products_write_integers;
  return has_float_steps && !widths.activations.empty() ? Editable::kGraph : Editable::kConstants;
}

// Gives the channels their factors, and says so.
Names ScaleChannelsAndNote(PlanningInputs& inputs) {
  if (!inputs.key.channels_by_program && !inputs.earlier_model) return {};
  ChannelWidths widths{inputs.goal.weight_bits, inputs.goal.activation_bits};
  if (widths.weights.empty()) widths.weights = inputs.target.weights.default_bits;
  if (widths.activations.empty()) widths.activations = inputs.target.activations.default_bits;
  const Goal unlimited{.activation_bits = inputs.goal.activation_bits,
                       .integer_io = inputs.goal.integer_io};
  const bool float_was_named = std::erase(widths.activations, kFloatBits) > 0;
  widths.may_stay_float = float_was_named || MayStayFloat(inputs.target, unlimited);
  const ChannelScaling scaling{inputs.outputs, inputs.key.metric, widths,
                               EditableIn(inputs, widths), inputs.earlier_model.get()};
  const auto [pairs, moved] =
      ScaleChannelsOf(inputs.analyzed, scaling, inputs.samples.calibration.fit, inputs.setting());
  Names notes;
  if (pairs > 0) {
    notes.push_back(
        std::format("Channels were equalised between {} pair{} of layers; the scales are for the "
                    "equalised weights.",
                    pairs, pairs > 1 ? "s" : ""));
  }
  if (moved > 0) {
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

// Says what was measured, and which weights are stored once for two uses.
Names DecoderNotes(const PlanningInputs& inputs) {
  Names notes;
  if (const Outputs& outputs = inputs.outputs; outputs.of_decoder()) {
    notes.push_back(std::format(
        "The model is a decoder. Its error is that of '{}' at each token, without padding, and "
        "leaves out the outputs of its cache, such as '{}'.",
        outputs.classes->output, outputs.caches[0]));
  }
  const Structure& structure = inputs.analyzed.structure;
  for (const Weight& weight : structure.weights) {
    if (!weight.is_tied()) continue;
    notes.push_back(std::format("The table '{}' is also the weights of {}, and is stored once.",
                                weight.name, structure.layers[weight.layers[0]].name));
  }
  return notes;
}

// Keeps only the largest of each list of block scales, if the lists would be most of the files.
void OmitManyBlockScales(Profile& profile) {
  constexpr int64_t kMostListed = 100'000;  // In plan.json, about 4 MB with their zero points.
  int64_t count = 0;
  for (const Weight& weight : profile.structure.weights) {
    if (weight.block_size > 0)
      count += weight.channels() * BlocksOf(weight, {.block_size = weight.block_size}).count;
  }
  profile.omits_block_scales = count > kMostListed;
  if (!profile.omits_block_scales) return;
  const Target target = TargetOf(profile.key);
  for (size_t w = 0; const Weight& weight : profile.structure.weights) {
    for (WeightWidth& width : profile.weights[w++].widths) {
      if (WeightFormat(target, weight, width.bits).block_size > 0)
        width.scales = std::vector{std::ranges::max(width.scales)};
    }
  }
}

Measurement MeasureAfresh(PlanningInputs& inputs) {
  const Names rewrites = ScaleChannelsAndNote(inputs);
  const std::optional<std::string> difference = CheckAgainstSource(inputs);
  Measurement measurement = Measure(inputs.analyzed, inputs.outputs, WidthsToMeasure(inputs),
                                    inputs.samples.calibration, inputs.setting(), inputs.key);
  Profile& profile = measurement.profile;
  if (inputs.blueprint) {
    CalibrateCosts(inputs, measurement);
  } else {
    profile.structure.graph_bytes = GraphBytes(inputs);
  }
  if (difference) profile.first_warnings.push_back(*difference);
  profile.float_constants = FindFloatConstants(inputs.analyzed.model, profile.structure);
  profile.notes.insert(profile.notes.begin(), rewrites.begin(), rewrites.end());
  profile.notes.insert(profile.notes.begin(), inputs.outputs.notes.begin(),
                       inputs.outputs.notes.end());
  std::ranges::copy(DecoderNotes(inputs), std::back_inserter(profile.notes));
  if (inputs.key.onnx_rules >= MeasurementKey::kDecoderRules) OmitManyBlockScales(profile);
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
  if (inputs.cache.empty() || !inputs.key.channels_by_program) return MeasureAfresh(inputs);
  const CacheEntry entry(inputs.cache, CacheKey(inputs), inputs.workers);
  if (std::optional<Measurement> kept = entry.Read(inputs.outputs, inputs.analyzed))
    return std::move(*kept);
  Measurement measurement = MeasureAfresh(inputs);
  if (const std::error_code failure = entry.Write(inputs.analyzed.model, measurement)) {
    inputs.warnings.push_back(std::format(
        "the measurement was not kept in the cache {}, so the next run will measure again: {}.",
        inputs.cache.string(), failure.message()));
  }
  return measurement;
}

}  // namespace quantplan
