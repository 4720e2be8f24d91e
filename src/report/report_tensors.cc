// The page's view of a GGUF model: a row for each tensor, with its type.
#include <algorithm>
#include <format>
#include <set>

#include "src/base/text.h"
#include "src/report/report_parts.h"
#include "src/report/summary.h"

namespace quantplan::report {
namespace {

constexpr double kLongestShareBar = 90;  // Pixels, as in the table of steps.

std::string TypeChip(const NumberFormat& format) {
  return std::format("<span class='chip {}'>{}</span>", ClassOf(format.bits), TypeName(format));
}

// The live page turns this data into a control for pinning.
std::string TypeCell(const Weight& weight, const WeightProfile& measured,
                     const WeightPlan& planned) {
  std::string types;
  for (const WeightWidth& width : measured.widths) types += width.format + " ";
  return std::format("<div class=bits data-weight='{}' data-widths='{}float'>{}{}</div>",
                     Escaped(weight.name), types, TypeChip(planned.format),
                     planned.reason == Reason::kPinned ? " <small>pinned</small>" : "");
}

}  // namespace

std::vector<StepFigures> FiguresOfTensors(const Structure& structure, const Plan& plan) {
  std::vector<StepFigures> tensors;
  for (int w = 0; w < std::ssize(plan.weights); ++w) {
    const WeightPlan& planned = plan.weights[w];
    tensors.push_back({.name = structure.weights[w].name,
                       .weights = {w},
                       .bits = planned.format.bits,
                       .error_share = plan.error() > 0 ? planned.error / plan.error() : 0});
  }
  return tensors;
}

std::string TypeLegend(const Plan& plan) {
  std::set<NumberFormat> types;
  for (const WeightPlan& weight : plan.weights) types.insert(weight.format);
  std::string html = "<p class=legend>Types";
  for (const NumberFormat& type : types) html += " " + TypeChip(type);
  return html + "</p>\n";
}

std::string TensorTable(const Profile& profile, const Plan& plan,
                        const std::vector<StepFigures>& tensors) {
  const double largest = std::ranges::max(tensors, {}, &StepFigures::error_share).error_share;
  std::string html =
      "<section><h2>Tensors</h2>\n<table class=steps><thead><tr><th class=r>Number<th>Tensor"
      "<th class=r>Shape<th>Type<th class=r>Bytes<th>Share of the error</thead>\n";
  for (size_t w = 0; w < tensors.size(); ++w) {
    const Weight& weight = profile.structure.weights[w];
    const WeightPlan& planned = plan.weights[w];
    const double share = tensors[w].error_share;
    html += std::format(
        "<tr id=step-{0} tabindex=-1><td class=r>{0}</td><th scope=row><bdi>{1}</bdi></th>"
        "<td class=r>{2}</td><td>{3}</td><td class=r>{4}</td>"
        "<td class=share><b>{5}</b><i style='width:{6:.1f}px'></i></td></tr>\n",
        w + 1, Escaped(weight.name), Join(weight.shape, " x "),
        TypeCell(weight, profile.weights[w], planned),
        Grouped(static_cast<double>(WeightBytes(weight, planned.format))), Percent(share),
        largest > 0 ? kLongestShareBar * share / largest : 0);
  }
  return html + "</table></section>\n";
}

}  // namespace quantplan::report
