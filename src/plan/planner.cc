#include "src/plan/planner.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/plan/continuous.h"
#include "src/quantize/round_weights.h"

namespace quantplan {
namespace {

constexpr size_t kRaisedNamed = 8;

// Down to meet limits on size, up to meet one on error.
Choice RoundWidths(const AllocationProblem& problem, const std::vector<double>& bits, bool up) {
  Choice choice;
  for (size_t t = 0; t < bits.size(); ++t) {
    const std::vector<int>& widths = problem.bits[t];
    const auto at =
        up ? std::ranges::lower_bound(widths, bits[t] - 1e-4, std::less<double>{}) - widths.begin()
           : std::ranges::upper_bound(widths, bits[t] + 1e-4, std::less<double>{}) -
                 widths.begin() - 1;
    choice.push_back(static_cast<int>(std::clamp<int64_t>(at, 0, std::ssize(widths) - 1)));
  }
  return choice;
}

Quantities Caps(const Goal& goal, const Quantities& at_8_bits) {
  Quantities caps;
  for (const auto& [size, amount] : goal.sizes) {
    caps[size] = std::floor(
        1e-6 + (amount.is_percentage ? amount.value * at_8_bits.at(size) / 100 : amount.value));
  }
  return caps;
}

std::string Why(const AllowedFormats& menu, int bits) {
  if (!menu.pin.empty()) return "pinned";
  if (!menu.rule.empty() && bits == menu.bits[0]) return menu.rule;
  if (bits > menu.bits.back()) return kWhyRaised;
  return menu.bits.size() == 1 ? "the only width allowed" : "chosen";
}

// No measurement vouches for a weight that no sample reached. Unless a size needs it to, it does
// not go below the widest of its widths.
std::vector<AllowedFormats> CautiousMenus(const Profile& profile, const Target& target,
                                          const Goal& goal) {
  std::vector<AllowedFormats> menus = AllowFormats(profile.structure, target, goal);
  for (size_t w = 0; goal.sizes.empty() && w < profile.weights.size(); ++w) {
    if (profile.weights[w].probe != "none" || menus[w].bits.size() == 1) continue;
    menus[w].bits = {menus[w].bits.back()};
    menus[w].rule = "no sample reaches it";
  }
  return menus;
}

}  // namespace

std::vector<AllowedFormats> DefaultsOnly(std::vector<AllowedFormats> menus) {
  for (AllowedFormats& menu : menus) menu.reserve.clear();
  return menus;
}

Planner::Planner(const Profile& profile, const Target& target, Goal goal)
    : profile_(profile),
      target_(target),
      goal_(std::move(goal)),
      menus_(CautiousMenus(profile, target, goal_)),
      converters_(PlanConverters(profile, goal_.max_adc_bits.value_or(kDefaultAdcBits))),
      problem_(MakeProblem(profile, target, DefaultsOnly(menus_), converters_.error)),
      at_8_bits_(SizesOf(profile.structure, target, std::vector<int>(menus_.size(), 8))),
      caps_(Caps(goal_, at_8_bits_)) {
  if (goal_.NeedsClasses() && !profile.conversion.has_classes) {
    throw InputError(
        "the model's first output is not a row of class scores, so only --min-sqnr applies");
  }
}

std::vector<Conflict> SizeConflicts(const Structure& structure, const Target& target,
                                    const Goal& goal) {
  std::vector<int> narrowest;
  for (const AllowedFormats& menu : AllowFormats(structure, target, goal))
    narrowest.push_back(menu.bits[0]);
  const Quantities least = SizesOf(structure, target, narrowest);
  std::vector<Conflict> conflicts;
  for (const auto& [size, cap] :
       Caps(goal, SizesOf(structure, target, std::vector<int>(narrowest.size(), 8)))) {
    if (least.at(size) > cap) conflicts.push_back({"max_" + NameOf(size), cap, least.at(size)});
  }
  if (target.tiles.rows == 0 && goal.max_adc_bits) {
    throw InputError("--max-adc-bits needs a target with converters, such as analog");
  }
  if (const double mean = goal.max_adc_bits.value_or(kDefaultAdcBits);
      target.tiles.rows > 0 && mean < target.tiles.adc_bits[0]) {
    conflicts.push_back({"max_adc_bits", mean, static_cast<double>(target.tiles.adc_bits[0])});
  }
  return conflicts;
}

AllocationProblem Planner::TableWithReserve() const {
  return MakeProblem(profile_, target_, menus_, converters_.error);
}

double Planner::LeastError(bool promoting) const {
  const AllocationProblem problem = promoting ? TableWithReserve() : problem_;
  return problem.Value(Quantity::kError, Search(problem, Quantity::kError, caps_).value().choice);
}

// Among the choices with the least objective, the one with the least error.
std::optional<Found> Planner::Best(const AllocationProblem& problem, Quantity objective,
                                   Quantities caps, const Choice& start, Patience patience) const {
  double budget = INFINITY;
  if (objective == Quantity::kError && caps.contains(objective))
    budget = caps.extract(objective).mapped();
  std::optional<Found> found = Search(problem, objective, caps, start, patience);
  if (!found &&
      caps.contains(Quantity::kError)) {  // A search that is cut short may miss the few that fit.
    Quantities sizes = caps;
    sizes.erase(Quantity::kError);
    if (const auto accurate = Search(problem, Quantity::kError, sizes, {}, patience))
      found = Search(problem, objective, caps, accurate->choice, patience);
  }
  if (!found || problem.Value(Quantity::kError, found->choice) > budget * (1 + 1e-12))
    return std::nullopt;
  if (objective == Quantity::kError) return found;
  caps.erase(Quantity::kError);
  caps[objective] = problem.Value(objective, found->choice);
  const Choice polished =
      Search(problem, Quantity::kError, caps, found->choice, patience).value().choice;
  if (problem.Value(Quantity::kError, polished) < problem.Value(Quantity::kError, found->choice))
    found->choice = polished;
  return found;
}

std::optional<Plan> Planner::Within(double budget) const {
  Quantities caps = caps_;
  if (std::isfinite(budget)) caps[Quantity::kError] = budget;
  const Quantity objective = goal_.objective();
  const std::optional<Continuous> relaxed =
      SolveContinuous(profile_, target_, problem_, objective, caps);
  const Choice start =
      relaxed ? RoundWidths(problem_, relaxed->bits, objective != Quantity::kError) : Choice{};
  if (const auto found = Best(problem_, objective, caps, start)) {
    Plan plan = Finish(problem_, *found);
    if (relaxed) plan.elasticities = relaxed->elasticities;
    return plan;
  }
  const AllocationProblem problem = TableWithReserve();
  const auto found = Best(problem, Quantity::kPromotions, caps, {});
  return found ? std::optional(Finish(problem, *found)) : std::nullopt;
}

Plan Planner::Finish(const AllocationProblem& problem, const Found& found) const {
  const std::vector<int> bits = problem.BitsOf(found.choice);

  Plan plan{.target = target_.name,
            .objective = goal_.objective(),
            .totals = SizesOf(profile_.structure, target_, bits),
            .totals_at_8_bits = at_8_bits_,
            .gap = found.gap};
  const std::vector<double> extents = SolveScales(profile_, target_, bits, &plan.rules);
  plan.totals[Quantity::kError] = problem.Value(Quantity::kError, found.choice);
  plan.converters = converters_.layers;
  for (ConverterPlan& converter : plan.converters) {
    converter.tile_rows = target_.tiles.rows;
    converter.tile_columns = target_.tiles.columns;
  }
  if (!plan.converters.empty()) {
    plan.adc_limit = goal_.max_adc_bits.value_or(kDefaultAdcBits);
    plan.adc_elasticity =
        converters_.elasticity * converters_.error / std::max(plan.error(), 1e-300);
  }
  Names raised;
  for (size_t t = 0; t < bits.size(); ++t) {
    const TensorPlan tensor{bits[t], 0, Why(menus_[t], bits[t])};
    if (bits[t] > menus_[t].bits.back()) {
      raised.push_back(
          std::format("{} ({})", TensorName(profile_.structure, t),
                      tensor.is_float() ? "float" : std::to_string(bits[t]) + " bits"));
    }
    if (t < profile_.weights.size()) {
      WeightPlan& weight = plan.weights.emplace_back(WeightPlan{tensor});
      const WeightWidth* width = FindWidth(profile_.weights[t], bits[t]);
      if (!width) continue;
      weight.error = width->error;
      weight.method = width->method;
      weight.stretch = extents[t] > 1.0001 ? extents[t] : 1;
      const RoundingOptions rounding = RoundingFor(target_, profile_.structure.weights[t], bits[t]);
      weight.block_size = rounding.blocks.size;
      weight.stored_unsigned =
          target_.unsigned_weights &&
          profile_.structure.weights[t].SaturatesIfSigned(bits[t], weight.block_size);
      for (const float scale : width->scales)
        weight.scales.push_back(rounding.Legal(static_cast<float>(scale * weight.stretch)));
    } else {
      const size_t g = plan.grids.size();
      GridPlan& grid = plan.grids.emplace_back(GridPlan{tensor});
      if (grid.is_float()) continue;
      grid.error = FindWidth(profile_.grids[g], bits[t])->error;
      // A range that the program could not move must not be off in its last place.
      const ErrorModel& model = FindWidth(profile_.grids[g], bits[t])->model;
      const double range = std::abs(extents[t] / model.most - 1) < 1e-4 ? model.most : extents[t];
      grid.quantizer =
          profile_.grids[g].GridFor(target_, profile_.structure.grids[g], bits[t], range);
    }
  }
  for (size_t l = 0; const Layer& layer : profile_.structure.layers) {
    if (!layer.bias.empty())
      plan.biases[layer.bias] = PlanBias(layer, plan, target_, profile_.largest_biases[l]);
    ++l;
  }
  if (!raised.empty()) {
    plan.notes.push_back(std::format(
        "The default widths cannot meet the accuracy limit, so {} tensor{} raised: {}{}.",
        raised.size(), raised.size() > 1 ? "s were" : " was",
        Join(raised | std::views::take(kRaisedNamed)),
        raised.size() > kRaisedNamed ? ", and more" : ""));
  }
  return plan;
}

}  // namespace quantplan
