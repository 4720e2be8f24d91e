#include <algorithm>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/pipeline/prepare.h"
#include "src/plan/allowed_formats.h"
#include "src/store/cache.h"

namespace quantplan {
namespace {

Metric ChooseMetric(const Request& request, const Outputs& outputs) {
  if ((request.metric == Metric::kKl || request.goal.NeedsClasses()) && !outputs.classes) {
    throw InputError(
        "the model's first output is not a row of class scores, so only SQNR applies to it");
  }
  const bool softmax = outputs.classes && outputs.classes->after_softmax();
  const bool by_kl = request.goal.NeedsClasses() || (softmax && request.goal.accuracy.empty());
  return request.metric.value_or(by_kl ? Metric::kKl : Metric::kSqnr);
}

// A pinned tensor is measured at the open widths too, so that the profile serves other pins.
WantedWidths WidthsToMeasure(const Structure& structure, const Target& target, Goal goal) {
  const std::vector<AllowedFormats> pinned = AllowFormats(structure, target, goal);
  goal.pins.clear();
  const std::vector<AllowedFormats> open = AllowFormats(structure, target, goal);
  WantedWidths widths;
  for (size_t t = 0; t < open.size(); ++t) {
    std::set<int> bits;
    for (const auto* list : {&pinned[t].bits, &open[t].bits, &open[t].reserve})
      bits.insert(list->begin(), list->end());
    bits.erase(kFloatBits);
    if (bits.empty()) bits.insert(target.activations.default_bits.back());
    (t < structure.weights.size() ? widths.weights : widths.grids).push_back(std::move(bits));
  }
  return widths;
}

// Makes the rewrites that help, and says so.
Names TryRewrites(PlanningInputs& inputs, const Goal& goal, Metric metric, const Setting& setting) {
  const Target& target = setting.target;
  const std::vector<int>& weights =
      goal.weight_bits.empty() ? target.weights.default_bits : goal.weight_bits;
  std::vector<int> grids =
      goal.activation_bits.empty() ? target.activations.default_bits : goal.activation_bits;
  const bool weights_only = grids == std::vector{kFloatBits};
  std::erase_if(grids, [&](int bits) { return bits > std::max(8, grids[0]); });
  // Uneven weights hurt most at their narrowest. Activations seldom get their narrowest width.
  RewriteTrial trial{inputs.outputs,     metric,
                     weights[0],         std::min(grids[(grids.size() - 1) / 2], 16),
                     inputs.calibration, setting};
  Names notes;
  if (const int pairs = TryEqualizing(inputs.analyzed, trial); pairs > 0) {
    notes.push_back(
        std::format("Channels were equalised between {} pair{} of layers; the scales are for the "
                    "equalised weights.",
                    pairs, pairs > 1 ? "s" : ""));
  }
  if (weights_only || inputs.integer_io || target.products_write_integers) return notes;
  // Outliers matter where the weights are wide enough for the activations' error to show.
  trial.weight_bits = std::clamp(8, weights.front(), weights.back());
  if (const int moved = TrySmoothing(inputs.analyzed, trial); moved > 0) {
    notes.push_back(std::format("The outliers of {} layer input{} were moved into the weights.",
                                moved, moved > 1 ? "s" : ""));
  }
  return notes;
}

// What a measurement depends on, as a profile without one.
Profile Heading(const PlanningInputs& inputs, const Request& request, const Setting& setting) {
  return {.model_hash = inputs.model_hash,
          .data_hash = request.calib.given() ? HashData(request.calib) : "",
          .target = setting.target.name,
          .metric = ChooseMetric(request, inputs.outputs),
          .effort = setting.effort.name,
          .seed = setting.seed,
          .samples = (inputs.calibration.fit.size() + inputs.calibration.check.size()) *
                     inputs.calibration.fit.batch(),
          .weight_bits = request.goal.weight_bits,
          .activation_bits = request.goal.activation_bits,
          .sign_pins = SignPins(request.goal),
          .block_size = request.block_size.value_or(0),
          .integer_io = inputs.integer_io,
          .shapes = DescribeShapes(request),
          .data_options = Describe(request.data),
          .held_out_a_quarter = inputs.held_out_a_quarter,
          .target_file = request.target_file.given() ? WriteTarget(setting.target) : ""};
}

Measurement MeasureAfresh(PlanningInputs& inputs, const Request& request, const Setting& setting,
                          Profile heading) {
  heading.notes = TryRewrites(inputs, request.goal, heading.metric, setting);
  const WantedWidths widths =
      WidthsToMeasure(inputs.analyzed.structure, setting.target, request.goal);
  Measurement measurement = Measure(inputs.analyzed, inputs.outputs, widths, inputs.calibration,
                                    setting, std::move(heading));
  if (!request.calib.given()) measurement.profile.warnings.push_back(inputs.warnings[0]);
  return measurement;
}

}  // namespace

Names SignPins(const Goal& goal) {
  Names texts;
  for (const Pin& pin : goal.pins) {
    if (pin.sign != Pin::Sign::kByRule) texts.push_back(pin.text);
  }
  return texts;
}

Measurement MeasureInputs(PlanningInputs& inputs, const Request& request, const Setting& setting) {
  const Profile heading = Heading(inputs, request, setting);
  if (request.cache.empty()) return MeasureAfresh(inputs, request, setting, heading);
  std::string key =
      WriteProfile(heading) + WriteTarget(setting.target) + (request.eval.given() ? "eval" : "");
  const WantedWidths widths =
      WidthsToMeasure(inputs.analyzed.structure, setting.target, request.goal);
  for (const auto* list : {&widths.weights, &widths.grids}) {
    for (const std::set<int>& bits : *list) key += Join(bits) + ";";
  }
  const CacheEntry entry(request.cache, key, setting.workers);
  if (std::optional<Measurement> kept = entry.Read(inputs)) return std::move(*kept);
  Measurement measurement = MeasureAfresh(inputs, request, setting, heading);
  entry.Write(inputs, measurement);
  return measurement;
}

}  // namespace quantplan
