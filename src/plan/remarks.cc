#include "src/plan/remarks.h"

#include <format>
#include <ranges>

#include "src/base/text.h"

namespace quantplan {

constexpr size_t kRaisedNamed = 8;  // In the note; the plan's tensors show them all.

void NoteRaisedTensors(const Structure& structure, Plan& plan) {
  Names raised;
  for (const auto& [id, format] : plan.allocation()) {
    if (plan[id].reason != Reason::kRaised) continue;
    raised.push_back(
        std::format("{} ({})", structure.NameOf(id),
                    format.is_float() ? "float" : std::format("{} bits", format.bits)));
  }
  if (raised.empty()) return;
  plan.notes.push_back(
      std::format("The default widths cannot meet the accuracy limit, so {} tensor{} raised: {}{}.",
                  raised.size(), raised.size() > 1 ? "s were" : " was",
                  Join(raised | std::views::take(kRaisedNamed)),
                  raised.size() > kRaisedNamed ? ", and more" : ""));
}

void WarnIfSlow(const CostModel& costs, const Goal& goal, Plan& plan) {
  constexpr double kLeastSlowdown = 1.1;  // Less is within the cost model's error.
  if (!plan.totals.contains(kLatency) || goal.sizes.contains(kLatency)) return;
  const double time = plan.totals.at(kLatency);
  if (const double ratio = time / plan.totals_in_float.at(kLatency); ratio > kLeastSlowdown) {
    plan.warnings.push_back(std::format(
        "the widths, limits or target that were asked for make the model slower than float: it "
        "should take about {:.1f} times as long.",
        ratio));
    return;
  }
  if (goal.weight_bits.empty() || goal.Concerns(kLatency) || !costs.target.is_onnx_runtime())
    return;
  Allocation narrower = plan.allocation();
  for (auto& [id, format] : narrower) {
    if (id.is_weight() && plan.weights[id.index].stored_unsigned) format = FormatOfWidth(7);
  }
  if (const double ratio = time / costs.Totals(narrower).at(kLatency); ratio > kLeastSlowdown) {
    plan.warnings.push_back(std::format(
        "8-bit weights run on a slower kernel here: the model should take about {:.1f} times as "
        "long as with 7 bits.",
        ratio));
  }
}

}  // namespace quantplan
