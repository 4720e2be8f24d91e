#include <algorithm>
#include <cmath>
#include <format>
#include <functional>

#include "src/plan/planner.h"
#include "src/report/report_parts.h"
#include "src/report/summary.h"

namespace quantplan::report {
namespace {

// The plot's place in a drawing of 480 by 200.
constexpr double kLeft = 58, kRight = 468, kTop = 12, kBottom = 170;
constexpr int kMostBars = 100;

// Maps values to a coordinate.
struct Axis {
  double least, most, from, to;

  double operator()(double value) const {
    return most > least ? from + (to - from) * (value - least) / (most - least) : from;
  }

  // A few round values.
  [[nodiscard]] std::vector<double> Ticks(double least_step = 0) const {
    if (!(most > least)) return {least};
    const double rough = std::max((most - least) / 5, least_step);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    const double step = decade * (rough > 5 * decade   ? 10
                                  : rough > 2 * decade ? 5
                                  : rough > decade     ? 2
                                                       : 1);
    std::vector<double> ticks;
    for (int i = 0; i < 8; ++i) {
      const double tick = step * (std::ceil(least / step) + i);
      if (tick <= most) ticks.push_back(tick);
    }
    return ticks;
  }
};

std::string Bytes(double bytes) {
  if (bytes >= 1e6) return std::format("{:.4g} MB", bytes / 1e6);
  return bytes >= 1e3 ? std::format("{:.4g} kB", bytes / 1e3) : std::format("{:.4g} B", bytes);
}

std::string Level(double y, const std::string& label) {
  return std::format("<path class=grid d='M{} {:.1f}H{}'/><text class=end x={} y={:.1f}>{}</text>",
                     kLeft, y, kRight, kLeft - 6, y + 4, label);
}

std::string Below(double x, const std::string& label) {
  return std::format("<text class={} x={:.1f} y={}>{}</text>", x > kRight - 15 ? "end" : "middle",
                     x, kBottom + 18, label);
}

std::string Figure(const std::string& title, const std::string& drawing,
                   const std::string& caption) {
  return std::format(
      "<figure><h2>{0}</h2><svg viewBox='0 0 480 200' role=img aria-label='{0}'>\n{1}</svg>\n"
      "<figcaption>{2}</figcaption></figure>\n",
      title, drawing, caption);
}

std::string LinkTo(const std::vector<StepFigures>& steps, size_t s) {
  return std::format("<a href='#step-{}'>{}</a>", s + 1, Escaped(steps[s].name));
}

// A bar for each step or, where they would be too thin to see, for the highest of each few. The
// keyboard reaches the steps through the table.
std::string Bars(const std::vector<StepFigures>& steps,
                 const std::function<double(const StepFigures&)>& value,
                 const std::function<std::string(double)>& label, bool by_width, double limit = 0) {
  const int count = static_cast<int>(steps.size());
  const int per_bar = (count + kMostBars - 1) / kMostBars;
  const Axis x{0.5, count + 0.5, kLeft, kRight};
  const Axis y{0, std::max(limit, value(std::ranges::max(steps, {}, value))), kBottom, kTop};
  std::string svg;
  for (const double tick : y.Ticks()) svg += Level(y(tick), label(tick));
  for (const double tick : x.Ticks(1)) svg += Below(x(tick), Grouped(tick));
  for (int first = 0; first < count; first += per_bar) {
    const int end = std::min(first + per_bar, count);
    const auto step =
        std::ranges::max_element(steps.begin() + first, steps.begin() + end, {}, value);
    const double left = x(first + 0.5), room = x(end + 0.5) - left, top = y(value(*step));
    svg += std::format(
        "<a href='#step-{}' tabindex=-1><rect class={} x={:.2f} y={:.1f} width={:.2f} "
        "height={:.1f}><title>{}: {}</title></rect></a>\n",
        step - steps.begin() + 1, by_width ? ClassOf(step->bits) : "plain", left + 0.1 * room, top,
        0.8 * room, kBottom - top, Escaped(step->name), label(value(*step)));
  }
  if (limit > 0)
    svg += std::format("<path class=limit d='M{} {:.1f}H{}'/>", kLeft, y(limit), kRight);
  return svg;
}

}  // namespace

std::vector<discrete::Tradeoff> FrontierCorners(const Profile& profile, const Plan& plan,
                                                Resource size) {
  const Target target = TargetOf(profile.key);
  AllowedByTensor allowed = AllowFormats(
      profile.structure, target,
      {.weight_bits = profile.key.weight_bits, .activation_bits = profile.key.activation_bits});
  for (auto& [id, own] : allowed) {
    const bool varies = id.is_weight() == (size != kTraffic) && plan[id].reason != Reason::kPinned;
    if (!varies) own.defaults.clear();
    if (!std::ranges::binary_search(own.defaults, plan[id].format))
      own.defaults.push_back(plan[id].format);
  }
  double converter_error = 0;
  for (const ConverterPlan& converter : plan.converters) converter_error += converter.error;
  const AllocationProblem problem =
      MakeProblem(profile, target, allowed, Reserve::kWithout, converter_error);
  return LowerHull(problem, problem.rows.at(kError)[0], problem.rows.at(size)[0]);
}

std::string FrontierChart(const Profile& profile, const Plan& plan, Resource size) {
  const std::vector<discrete::Tradeoff> corners = FrontierCorners(profile, plan, size);
  const bool weights = size != kTraffic;
  if (corners.size() == 1 && !weights) return "";
  const Criterion criterion = CriterionOf(profile.key.metric);
  const auto log_loss = [&](double error) {
    return std::log10(std::max(PredictLoss(criterion, error, profile.conversion), 1e-15));
  };
  const auto label = [&](double logarithm) {
    const double value = InUsersUnits(criterion, std::pow(10, logarithm));
    return std::format("{:.3g}{}", value + 0.0, criterion == Criterion::kKl ? "" : " dB");
  };
  const discrete::Tradeoff here{plan.totals.at(size), plan.error()};
  const Axis x{corners[0].load, std::max(corners.back().load, here.load), kLeft + 8, kRight - 8};
  const Axis y{std::floor(log_loss(std::min(corners.back().value, here.value))),
               std::floor(log_loss(std::max(corners[0].value, here.value))) + 1, kBottom, kTop};
  std::string svg, line;
  for (const double tick : y.Ticks(1)) svg += Level(y(tick), label(tick));
  for (const double tick : x.Ticks(1)) svg += Below(x(tick), Bytes(tick));
  for (const auto& [bytes, error] : corners)
    line += std::format("{:.1f},{:.1f} ", x(bytes), y(log_loss(error)));
  const double at_x = x(here.load), at_y = y(log_loss(here.value));
  const bool near_edge = at_x > kRight - 80;
  svg += std::format(
      "<polyline class=frontier points='{}'/><circle class=here cx={:.1f} cy={:.1f} r=5 />"
      "<text class='mark {}' x={:.1f} y={:.1f}>this plan</text>",
      line, at_x, at_y, near_edge ? "end" : "", at_x + (near_edge ? 0 : 8), at_y - 9);
  if (size == kFileSize) {
    return Figure("Frontier of the file", svg,
                  "The best predicted KL at each size, with the pins as planned.");
  }
  return Figure(weights ? "Frontier of the weights" : "Frontier of the activations", svg,
                std::format("The best predicted {} at each size, with the {} and pins as planned.",
                            criterion == Criterion::kKl ? "KL" : "SQNR",
                            weights ? "activations" : "weights"));
}

std::string ErrorChart(const std::vector<StepFigures>& steps, std::string_view noun) {
  const size_t worst =
      std::ranges::max_element(steps, {}, &StepFigures::error_share) - steps.begin();
  const auto label = [](double share) { return std::format("{:.3g}%", 100 * share); };
  return Figure(std::format("Share of the error, by {}", noun),
                Bars(steps, &StepFigures::error_share, label, true),
                std::format("The largest, {}, is at {}.", Percent(steps[worst].error_share),
                            LinkTo(steps, worst)));
}

std::string MemoryChart(const std::vector<StepFigures>& steps, const Plan& plan) {
  const size_t peak = std::ranges::max_element(steps, {}, &StepFigures::live_bytes) - steps.begin();
  const auto price = std::ranges::find(plan.prices, "max_ram", &Price::name);
  const double limit = price == plan.prices.end() ? 0 : price->limit;
  const auto bytes = static_cast<double>(steps[peak].live_bytes);
  return Figure(
      "Live memory, by step", Bars(steps, &StepFigures::live_bytes, Bytes, false, limit),
      std::format("The peak, {} bytes{}, is at {}.{}", Grouped(bytes),
                  bytes < plan.totals.at(kRam) ? " before alignment" : "", LinkTo(steps, peak),
                  limit > 0 ? " The dashed line is the limit." : ""));
}

}  // namespace quantplan::report
