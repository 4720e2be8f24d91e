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

constexpr size_t kRaisedNamed = 8;  // In the note; the plan's tensors show them all.

// Makes the geometric program's widths whole: down to meet limits on size, up to meet one on error.
Choice RoundWidths(const AllocationProblem& problem, const std::vector<double>& bits, bool up) {
  constexpr double kTolerance = 1e-4;  // Of the solver's answer.
  Choice choice;
  for (size_t t = 0; t < bits.size(); ++t) {
    const double edge = up ? bits[t] - kTolerance : bits[t] + kTolerance;
    const int64_t below =
        std::ranges::count_if(problem.levels[t], [&](int width) { return width < edge; });
    choice.push_back(std::clamp<int>(up ? below : below - 1, 0, problem.options[t].size() - 1));
  }
  return choice;
}

// No measurement vouches for a weight that no sample reached. Unless a size needs it to, it does
// not go below the widest of its formats.
AllowedByTensor AllowCautiously(const Profile& profile, const Target& target, const Goal& goal) {
  AllowedByTensor allowed = AllowFormats(profile.structure, target, goal);
  if (!goal.sizes.empty()) return allowed;
  for (auto& [id, own] : allowed) {
    if (!id.is_weight() || profile.weights[id.index].probe != Probe::kUnreached ||
        own.defaults.size() == 1)
      continue;
    own.defaults = {own.defaults.back()};
    own.rule = "no sample reaches it";
  }
  return allowed;
}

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

}  // namespace

Amounts SizeCaps(const Structure& structure, const Target& target, const Goal& goal) {
  const Amounts at_8_bits = CostModel{structure, target}.TotalsAt8Bits();
  Amounts caps;
  for (const auto& [size, limit] : goal.sizes)
    caps[size] = std::floor(
        1e-6 + (limit.is_percentage ? limit.value * at_8_bits.at(size) / 100 : limit.value));
  return caps;
}

AllocationProblem MakeProblem(const Profile& profile, const Target& target,
                              const AllowedByTensor& allowed, Reserve reserve,
                              double converter_error) {
  AllocationProblem problem;
  problem.converter_error = converter_error;
  Row& error = problem.rows[kError].emplace_back(converter_error);
  Row& promotions = problem.rows[kPromotions].emplace_back();
  for (const auto& [id, own] : allowed) {
    std::vector<NumberFormat> options = own.defaults;
    if (reserve == Reserve::kWith)
      options.insert(options.end(), own.reserve.begin(), own.reserve.end());
    problem.Add(id, options);
    problem.Charge(error, id,
                   [&](const NumberFormat& format) { return ErrorOf(profile, id, format); });
    // One tensor in float counts for more than all of them in wide integers.
    problem.Charge(promotions, id, [&](const NumberFormat& format) -> size_t {
      if (format <= own.defaults.back()) return 0;
      return format.is_float() ? allowed.size() + 1 : 1;
    });
  }
  CostModel{profile.structure, target}.AddRows(problem);
  for (const auto& [weight, grid, least] : Pairings(profile.structure, target)) {
    Row row;
    problem.Charge(row, weight, [&](const NumberFormat& f) { return f.bits < least; });
    problem.Charge(row, grid, [](const NumberFormat& f) { return f.bits > 8 && !f.is_float(); });
    if (Bounds(row).second > 1) problem.pairings.push_back(std::move(row));
  }
  return problem;
}

Planner::Planner(const Profile& profile, const Target& target, Goal goal)
    : profile_(profile),
      target_(target),
      goal_(std::move(goal)),
      allowed_(AllowCautiously(profile, target, goal_)),
      converters_(PlanConverters(profile, target, goal_.max_adc_bits.value_or(kDefaultAdcBits))),
      problem_(MakeProblem(profile, target, allowed_, Reserve::kWithout, converters_.error)),
      caps_(SizeCaps(profile.structure, target, goal_)) {
  if (goal_.NeedsClasses() && !profile.conversion.has_classes) {
    throw InputError(
        "the model's first output is not a row of class scores, so only --min-sqnr applies");
  }
}

std::vector<Conflict> SizeConflicts(const Structure& structure, const Target& target,
                                    const Goal& goal) {
  Allocation narrowest;
  for (const auto& [id, own] : AllowFormats(structure, target, goal))
    narrowest[id] = own.defaults[0];
  const Amounts least = CostModel{structure, target}.Totals(narrowest);
  const Amounts caps = SizeCaps(structure, target, goal);
  std::vector<Conflict> conflicts;
  for (const Resource size : Sizes() | std::views::transform(&Size::name)) {
    if (caps.contains(size) && least.at(size) > caps.at(size))
      conflicts.push_back({LimitName(size), caps.at(size), least.at(size)});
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

double Planner::LeastError(Reserve reserve) const {
  const AllocationProblem problem =
      MakeProblem(profile_, target_, allowed_, reserve, converters_.error);
  return problem.Value(kError, Search(problem, kError, caps_).value().choice);
}

// Among the choices with the least objective, the one with the least error.
std::optional<discrete::Found> Planner::Best(const AllocationProblem& problem, Resource objective,
                                             Amounts caps, const Choice& start,
                                             discrete::Patience patience) const {
  double budget = INFINITY;
  if (objective == kError && caps.contains(objective)) budget = caps.extract(objective).mapped();
  std::optional<discrete::Found> found = Search(problem, objective, caps, start, patience);
  // A search that is cut short may miss the few choices that fit. It finds them from the most
  // accurate one.
  if (!found && caps.contains(kError)) {
    Amounts sizes = caps;
    sizes.erase(kError);
    if (const auto accurate = Search(problem, kError, sizes, {}, patience))
      found = Search(problem, objective, caps, accurate->choice, patience);
  }
  if (!found || problem.Value(kError, found->choice) > budget * (1 + 1e-12)) return std::nullopt;
  if (objective == kError) return found;
  caps.erase(kError);
  caps[objective] = problem.Value(objective, found->choice);
  const Choice polished = Search(problem, kError, caps, found->choice, patience).value().choice;
  if (problem.Value(kError, polished) < problem.Value(kError, found->choice))
    found->choice = polished;
  return found;
}

std::optional<Plan> Planner::Within(double budget) const {
  Amounts caps = caps_;
  if (std::isfinite(budget)) caps[kError] = budget;
  const Resource objective = goal_.objective();
  // The geometric program gives the limits' prices, and a start for the exact search.
  const std::optional<Continuous> relaxed =
      SolveContinuous(profile_, target_, problem_, objective, caps);
  const Choice start =
      relaxed ? RoundWidths(problem_, relaxed->bits, objective != kError) : Choice{};
  if (const auto found = Best(problem_, objective, caps, start)) {
    Plan plan = Finish(problem_, *found);
    if (relaxed) plan.elasticities = relaxed->elasticities;
    return plan;
  }
  // The default formats cannot meet the budget, so as few tensors as possible are raised.
  const AllocationProblem problem =
      MakeProblem(profile_, target_, allowed_, Reserve::kWith, converters_.error);
  const auto found = Best(problem, kPromotions, caps, {});
  return found ? std::optional(Finish(problem, *found)) : std::nullopt;
}

TensorPlan Planner::PlanTensor(TensorId id, const NumberFormat& format) const {
  const AllowedFormats& allowed = allowed_.at(id);
  TensorPlan tensor{format, ErrorOf(profile_, id, format), Reason::kChosen, allowed.rule};
  if (!allowed.pin.empty()) {
    tensor.reason = Reason::kPinned;
  } else if (format > allowed.defaults.back()) {
    tensor.reason = Reason::kRaised;
  } else if (allowed.defaults.size() == 1) {
    tensor.reason = allowed.rule.empty() ? Reason::kOnlyOption : Reason::kRule;
  }
  return tensor;
}

WeightPlan Planner::PlanWeight(TensorId id, const Allocation& allocation, double stretch) const {
  const NumberFormat& format = allocation.at(id);
  WeightPlan planned{PlanTensor(id, format)};
  if (format.is_float()) return planned;
  const Weight& weight = profile_.structure.weights[id.index];
  const WeightWidth& measured = *FindWidth(profile_.weights[id.index], format);
  planned.method = measured.method;
  if (stretch > 1.0001) planned.stretch = stretch;  // Less is the solver's tolerance.
  const RoundingOptions rounding = RoundingFor(target_, weight, format);
  for (const float scale : measured.scales)
    planned.scales.push_back(rounding.Legal(static_cast<float>(scale * planned.stretch)));
  planned.stored_unsigned =
      target_.unsigned_weights && weight.SaturatesIfSigned(format.bits, format.block_size);
  // From 1.26 on, ONNX Runtime fuses narrow weights with a product whose input is wider, into a
  // kernel that rounds that input to 8 bits. The limit would then hold in one release and not in
  // the next. Every release does so for 4-bit blocks, so there it is measured.
  const bool always_fused = format.bits <= 4 && format.block_size > 0;
  planned.unfused =
      format.bits <= 8 && !always_fused && weight.kind == "dense" &&
      std::ranges::any_of(weight.layers, [&](int l) {
        return allocation.at({TensorId::kGrid, profile_.structure.layers[l].input_grid}).bits > 8;
      });
  return planned;
}

GridPlan Planner::PlanGrid(TensorId id, const NumberFormat& format, double range) const {
  GridPlan planned{PlanTensor(id, format)};
  if (format.is_float()) return planned;
  const GridProfile& grid = profile_.grids[id.index];
  // A range that the program could not move must not be off in its last place.
  const double most = FindWidth(grid, format.bits)->model.most;
  if (std::abs(range / most - 1) < 1e-4) range = most;
  planned.quantizer = grid.GridFor(target_, profile_.structure.grids[id.index], format.bits, range);
  return planned;
}

Plan Planner::Finish(const AllocationProblem& problem, const discrete::Found& found) const {
  const Allocation allocation = problem.AllocationOf(found.choice);
  const CostModel costs{profile_.structure, target_};
  const Scales scales = SolveScales(profile_, target_, allocation);
  Plan plan{.target = target_.name,
            .objective = goal_.objective(),
            .converters = converters_.layers,
            .totals = costs.Totals(allocation),
            .totals_at_8_bits = costs.TotalsAt8Bits(),
            .gap = found.gap,
            .rules = scales.binding,
            .adc_limit = goal_.max_adc_bits.value_or(kDefaultAdcBits)};
  plan.totals[kError] = problem.Value(kError, found.choice);
  plan.adc_elasticity = converters_.elasticity * converters_.error / std::max(plan.error(), 1e-300);
  for (const auto& [id, extent] : scales.extents) {
    if (id.is_weight()) {
      plan.weights.push_back(PlanWeight(id, allocation, extent));
    } else {
      plan.grids.push_back(PlanGrid(id, allocation.at(id), extent));
    }
  }
  for (size_t l = 0; const Layer& layer : profile_.structure.layers) {
    if (!layer.bias.empty())
      plan.biases[layer.bias] = PlanBias(layer, plan, target_, profile_.largest_biases[l]);
    ++l;
  }
  NoteRaisedTensors(profile_.structure, plan);
  return plan;
}

}  // namespace quantplan
