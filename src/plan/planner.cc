#include "src/plan/planner.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/plan/continuous.h"
#include "src/plan/remarks.h"
#include "src/plan/storage.h"
#include "src/plan/width_ties.h"
#include "src/quantize/rounding_options.h"

namespace quantplan {
namespace {

// Makes the geometric program's widths whole: down to meet limits on size, up to meet one on error.
Choice RoundWidths(const AllocationProblem& problem, const std::vector<double>& bits, bool up) {
  constexpr double kTolerance = 1e-4;  // Of the solver's answer.
  Choice choice;
  for (size_t t = 0; t < bits.size(); ++t) {
    const double edge = up ? bits[t] - kTolerance : bits[t] + kTolerance;
    const int64_t below = std::ranges::count_if(
        problem.options[t],
        [&](const NumberFormat& format) { return format.stored_bits() < edge; });
    choice.push_back(std::clamp<int>(up ? below : below - 1, 0, problem.options[t].size() - 1));
  }
  return choice;
}

// Each tensor's widest option that is no wider than in the plan.
Choice NearestChoice(const AllocationProblem& problem, const Plan& plan) {
  std::vector<double> bits;
  bits.reserve(problem.tensors.size());
  for (const TensorId id : problem.tensors) bits.push_back(plan[id].format.stored_bits());
  return RoundWidths(problem, bits, false);
}

// No measurement vouches for a weight that no sample reached. Unless a size needs it to, it does
// not go below the widest of its formats.
AllowedByTensor AllowCautiously(const Profile& profile, const Target& target, const Goal& goal) {
  AllowedByTensor allowed = AllowFormats(profile.structure, target, goal);
  if (goal.sizes.size() > goal.sizes.count(kLatency) || goal.max_bits_per_weight) return allowed;
  for (auto& [id, own] : allowed) {
    if (!id.is_weight() || profile.weights[id.index].probe != Probe::kUnreached ||
        own.defaults.size() == 1)
      continue;
    own.defaults = {own.defaults.back()};
    own.rule = "no sample reaches it";
  }
  return allowed;
}

// Whether a kernel reads blocks, or integers of 4 or 16 bits, which came with opset 21.
bool NeedsNewTypes(const Structure& structure, const Plan& plan) {
  for (size_t w = 0; const WeightPlan& weight : plan.weights) {
    const NumberFormat& format = weight.format;
    if (structure.weights[w++].kind == "table" && format.bits == 4) return true;
    if (!weight.is_float() && !weight.storage_only && (format.bits > 8 || format.block_size > 0))
      return true;
  }
  return std::ranges::any_of(plan.grids,
                             [](const GridPlan& grid) { return grid.format.is_wide_integer(); });
}

// Raises each cap on an estimate to the least that it can come to under the caps before it.
void RaiseEstimatedCaps(const Structure& structure, const AllocationProblem& problem,
                        Amounts& caps) {
  const Amounts asked = caps;
  std::erase_if(caps, [&](const auto& cap) { return IsEstimated(cap.first, structure); });
  for (const Resource size : {kRam, kFlash, kFileSize}) {
    if (!asked.contains(size) || caps.contains(size)) continue;
    const double least = problem.Value(size, Search(problem, size, caps).value().choice);
    caps[size] = std::max(asked.at(size), least);
  }
}

// A GGUF file's size is known before it is written, and so before the long work of measuring.
std::optional<Conflict> GgufSizeConflict(const Structure& structure, const Goal& goal, double cap,
                                         double least) {
  if (least <= cap) return std::nullopt;
  const bool is_by_weight =
      goal.max_bits_per_weight && BitsPerWeight(structure, cap + 1) > *goal.max_bits_per_weight;
  if (!is_by_weight) return Conflict{LimitName(kFileSize), cap, least};
  return Conflict{kMaxBitsPerWeight, *goal.max_bits_per_weight,
                  std::ceil(1000 * BitsPerWeight(structure, least)) / 1000};
}

}  // namespace

Amounts SizeCaps(const Structure& structure, const Target& target, const Goal& goal) {
  if (goal.Concerns(kLatency) && target.deploys_onnx() && !target.has_runtime()) {
    throw InputError(
        "the target {} has no times here. For a profile, plan from the model again; for a target "
        "file, add \"runtime\": \"onnxruntime\"",
        target.name);
  }
  if (goal.Concerns(kLatency) && !target.is_onnx_runtime()) {
    throw InputError(
        "time is measured in ONNX Runtime, which does not run the target {}: a limit on latency "
        "needs a target such as onnx",
        target.name);
  }
  const CostModel costs{structure, target};
  Amounts whole = costs.TotalsAt8Bits();
  if (goal.sizes.contains(kLatency)) whole[kLatency] = costs.TotalsInFloat().at(kLatency);
  Amounts caps;
  for (const auto& [size, limit] : goal.sizes)
    caps[size] = limit.is_percentage ? limit.value * whole.at(size) / 100 : limit.value;
  if (goal.max_bits_per_weight) {
    double& bytes = caps.try_emplace(kFileSize, INFINITY).first->second;
    bytes = std::min(bytes, *goal.max_bits_per_weight / BitsPerWeight(structure, 1));
  }
  for (auto& [size, cap] : caps) cap = std::floor(1e-6 + cap);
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
    problem.Charge(row, grid, [](const NumberFormat& f) { return f.is_wide_integer(); });
    if (Bounds(row).second > 1) problem.pairings.push_back(std::move(row));
  }
  for (const WidthTie& tie : WidthTies(profile.structure, target)) AddTie(tie, problem);
  return problem;
}

Planner::Planner(const Profile& profile, const Target& target, Goal goal)
    : profile_(profile),
      target_(target),
      goal_(std::move(goal)),
      allowed_(AllowCautiously(profile, target, goal_)),
      converters_(PlanConverters(profile, target, goal_.max_adc_bits.value_or(kDefaultAdcBits))),
      caps_(SizeCaps(profile.structure, target, goal_)) {
  const bool has_decisions = profile.conversion.disagreement_per_root_error > 0;
  const bool is_of_decisions = has_decisions && !goal_.NeedsMoreThanAgreement();
  if (goal_.NeedsClasses() && !profile.conversion.has_classes && !is_of_decisions) {
    throw InputError("the model's first output is not a row of class scores, so only {}",
                     has_decisions ? "--min-sqnr and --min-agreement apply" : "--min-sqnr applies");
  }
  // What a language model's user pays for is the file, with its tokenizer and its padding.
  if (profile.structure.is_gguf() && !goal_.minimize && goal_.LimitsAccuracy())
    goal_.minimize = kFileSize;
  const auto time = caps_.extract(kLatency);
  // This also refuses a width that was not measured.
  const AllocationProblem problem =
      MakeProblem(profile, target, PlaceInFloat(allowed_, target, goal_));
  RaiseEstimatedCaps(profile.structure, problem, caps_);
  if (!target.is_onnx_runtime()) return;
  Amounts caps = caps_;
  if (time) caps[kLatency] = time.mapped();
  placer_.emplace(profile, target, goal_, allowed_, caps);
}

double Planner::Least(Resource size) const {
  if (size == kLatency) return placer_->least_time();
  double least = 0;
  const AllocationProblem problem = MakeProblem(profile_, target_, Safest());
  for (const Row& row : problem.rows.at(size)) least = std::max(least, Bounds(row).first);
  return least;
}

std::vector<Conflict> SizeConflicts(const Structure& structure, const Target& target,
                                    const Goal& goal) {
  Allocation narrowest;
  for (const auto& [id, own] : PlaceInFloat(AllowFormats(structure, target, goal), target, goal))
    narrowest[id] = own.defaults[0];
  const Amounts least = CostModel{structure, target}.Totals(narrowest);
  const Amounts caps = SizeCaps(structure, target, goal);
  std::vector<Conflict> conflicts;
  for (const Resource size : Sizes() | std::views::transform(&Size::name)) {
    if (caps.contains(size) && !IsEstimated(size, structure) && least.at(size) > caps.at(size))
      conflicts.push_back({LimitName(size), caps.at(size), least.at(size)});
  }
  if (structure.is_gguf() && caps.contains(kFileSize)) {
    if (const auto conflict =
            GgufSizeConflict(structure, goal, caps.at(kFileSize), least.at(kFileSize)))
      conflicts.push_back(*conflict);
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
      MakeProblem(profile_, target_, Safest(), reserve, converters_.error);
  return problem.Value(kError, Search(problem, kError, caps_).value().choice);
}

// Among the choices with the least objective, the one with the least error.
std::optional<discrete::Found> Planner::Best(const AllocationProblem& problem, Resource objective,
                                             Amounts caps, const Choice& start,
                                             discrete::Patience patience) const {
  // A cap on the objective cannot change the best choice, so it is checked afterwards. That often
  // leaves a single cap, under which the search is exact.
  double most = INFINITY;
  const bool checks_afterwards = objective == kError || profile_.structure.is_gguf();
  if (checks_afterwards && caps.contains(objective)) most = caps.extract(objective).mapped();
  std::optional<discrete::Found> found = Search(problem, objective, caps, start, patience);
  // A search that is cut short may miss the few choices that fit. It finds them from the most
  // accurate one.
  if (!found && caps.contains(kError)) {
    Amounts sizes = caps;
    sizes.erase(kError);
    if (const auto accurate = Search(problem, kError, sizes, {}, patience))
      found = Search(problem, objective, caps, accurate->choice, patience);
  }
  if (!found || problem.Value(objective, found->choice) > most * (1 + 1e-12)) return std::nullopt;
  if (objective == kError) return found;
  caps.erase(kError);
  caps[objective] = problem.Value(objective, found->choice);
  const Choice polished = Search(problem, kError, caps, found->choice, patience).value().choice;
  if (problem.Value(kError, polished) < problem.Value(kError, found->choice))
    found->choice = polished;
  return found;
}

std::optional<Plan> Planner::Solve(const AllowedByTensor& allowed, const Amounts& caps,
                                   const Plan* near) const {
  const AllocationProblem problem =
      MakeProblem(profile_, target_, allowed, Reserve::kWithout, converters_.error);
  const Resource objective = ObjectiveOfWidths();
  for (const auto& [resource, cap] : caps) {
    if (Bounds(problem.rows.at(resource)[0]).first > cap * (1 + 1e-12)) return std::nullopt;
  }
  if (near) {
    const auto found =
        Best(problem, objective, caps, NearestChoice(problem, *near), discrete::Patience::kQuick);
    return found ? std::optional(TotalsOf(problem, found->choice)) : std::nullopt;
  }
  // The geometric program gives the limits' duals, and a start for the exact search.
  const std::optional<Continuous> relaxed =
      SolveContinuous(profile_, target_, problem, objective, caps);
  const Choice start =
      relaxed ? RoundWidths(problem, relaxed->bits, objective != kError) : Choice{};
  const auto found = Best(problem, objective, caps, start);
  if (!found) return std::nullopt;
  Plan plan = Finish(allowed, problem, *found);
  if (relaxed) {
    plan.elasticities = relaxed->elasticities;
    plan.program = relaxed->program;
  }
  return plan;
}

std::optional<Plan> Planner::Within(double budget) const {
  std::optional<Plan> plan = Propose(budget, nullptr);
  if (plan) plan->budget = budget;
  return plan;
}

std::optional<Plan> Planner::Propose(double budget, const Plan* near) const {
  Amounts caps = caps_;
  if (std::isfinite(budget)) caps[kError] = budget;
  std::optional<Plan> plan;
  const auto serves = [&](const AllowedByTensor& allowed) {
    plan = Solve(allowed, caps, near);
    return plan.has_value();
  };
  if (placer_) {
    placer_->TryEach(budget, serves);
  } else {
    serves(allowed_);
  }
  if (plan) return plan;
  // The default formats cannot meet the budget, so as few tensors as possible are raised. In a GGUF
  // file, a float tensor costs nothing but its bytes.
  const bool by_size = profile_.structure.is_gguf() && goal_.objective() != kError;
  const AllocationProblem problem =
      MakeProblem(profile_, target_, Safest(), Reserve::kWith, converters_.error);
  const auto found = Best(problem, by_size ? goal_.objective() : kPromotions, caps, {});
  if (!found) return std::nullopt;
  return near ? TotalsOf(problem, found->choice) : Finish(Safest(), problem, *found);
}

Plan Planner::TotalsOf(const AllocationProblem& problem, const Choice& choice) const {
  Plan plan{.totals = CostModel{profile_.structure, target_}.Totals(problem.AllocationOf(choice))};
  plan.totals[kError] = problem.Value(kError, choice);
  return plan;
}

TensorPlan Planner::PlanTensor(TensorId id, const AllowedFormats& allowed,
                               const NumberFormat& format) const {
  TensorPlan tensor{format, ErrorOf(profile_, id, format), Reason::kChosen, allowed.rule};
  const bool was_placed = !id.is_weight() && format > allowed_.at(id).defaults.back() &&
                          format == allowed.defaults.back();
  if (!allowed.pin.empty()) {
    tensor.reason = Reason::kPinned;
  } else if (format > allowed.defaults.back()) {
    tensor.reason = Reason::kRaised;
  } else if (was_placed && placer_->IsFasterOnIntegers(id)) {
    // It gave up time for accuracy, or else for the goal's objective.
    const bool for_accuracy =
        goal_.LimitsAccuracy() && !goal_.minimize && !goal_.Concerns(kLatency);
    tensor.reason = for_accuracy ? Reason::kRaised : Reason::kChosen;
  } else if (allowed.defaults.size() == 1) {
    tensor.reason = allowed.rule.empty() ? Reason::kOnlyOption : Reason::kRule;
  }
  return tensor;
}

WeightPlan Planner::PlanWeight(TensorPlan tensor, int index, const Allocation& allocation,
                               double stretch) const {
  WeightPlan planned{std::move(tensor)};
  const NumberFormat& format = planned.format;
  if (format.is_float()) return planned;
  const Weight& weight = profile_.structure.weights[index];
  const WeightWidth& measured = *FindWidth(profile_.weights[index], format);
  planned.method = measured.method;
  if (format.block_type) return planned;
  if (stretch > 1.0001) planned.stretch = stretch;  // Less is the solver's tolerance.
  const RoundingOptions rounding = RoundingFor(target_, weight, format);
  for (const float scale : measured.scales)
    planned.scales.push_back(rounding.Legal(static_cast<float>(scale * planned.stretch)));
  // The largest stands in for each, until the weights are rounded.
  if (profile_.omits_block_scales)
    planned.scales.resize(rounding.ScaleCount(weight), float{planned.scales[0]});
  const auto grid_format = [&](int grid) { return allocation.at({TensorId::kGrid, grid}); };
  planned.storage_only = IsStorageOnly(profile_.structure, target_, weight, format, grid_format) ||
                         (goal_.HasOldOpset() && (format.bits > 8 || format.block_size > 0));
  planned.stored_unsigned = target_.unsigned_weights && !planned.storage_only &&
                            weight.SaturatesIfSigned(format.bits, format.block_size);
  return planned;
}

GridPlan Planner::PlanGrid(TensorPlan tensor, int index, double range) const {
  GridPlan planned{std::move(tensor)};
  const NumberFormat& format = planned.format;
  if (format.is_float()) return planned;
  const GridProfile& grid = profile_.grids[index];
  // A range that the program could not move must not be off in its last place.
  const double most = FindWidth(grid, format.bits)->model.most;
  if (std::abs(range / most - 1) < 1e-4) range = most;
  planned.quantizer = grid.GridFor(target_, profile_.structure.grids[index], format.bits, range);
  return planned;
}

Plan Planner::Finish(const AllowedByTensor& allowed, const AllocationProblem& problem,
                     const discrete::Found& found) const {
  const Allocation allocation = problem.AllocationOf(found.choice);
  const CostModel costs{profile_.structure, target_};
  const Scales scales = SolveScales(profile_, target_, allocation);
  Plan plan{.target = target_.name,
            .objective = goal_.objective(),
            .converters = converters_.layers,
            .totals = TotalsOf(problem, found.choice).totals,
            .totals_at_8_bits = costs.TotalsAt8Bits(),
            .gap = found.gap,
            .rules = scales.binding,
            .adc_limit = goal_.max_adc_bits.value_or(kDefaultAdcBits),
            .onnx = {OnnxStyle::kLatestWriter, goal_.opset, target_.runtime, goal_.opset != 0},
            .totals_in_float = costs.TotalsInFloat()};
  plan.adc_elasticity = converters_.elasticity * converters_.error / std::max(plan.error(), 1e-300);
  for (const auto& [id, extent] : scales.extents) {
    const TensorPlan tensor = PlanTensor(id, allowed.at(id), allocation.at(id));
    if (id.is_weight()) {
      plan.weights.push_back(PlanWeight(tensor, id.index, allocation, extent));
    } else {
      plan.grids.push_back(PlanGrid(tensor, id.index, extent));
    }
  }
  for (size_t l = 0; const Layer& layer : profile_.structure.layers) {
    if (!layer.bias.empty())
      plan.biases[layer.bias] = PlanBias(layer, plan, target_, profile_.largest_biases[l]);
    ++l;
  }
  const bool needs_newer =
      goal_.usual_opset < kLeastOpset && NeedsNewTypes(profile_.structure, plan);
  if (goal_.opset == 0 && !needs_newer) plan.onnx.opset = goal_.usual_opset;
  NoteRaisedTensors(profile_.structure, plan);
  WarnIfSlow(costs, goal_, plan);
  return plan;
}

}  // namespace quantplan
