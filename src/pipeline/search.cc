#include "src/pipeline/search.h"

#include <algorithm>
#include <cmath>

namespace quantplan {
namespace {

constexpr int kMostRounds = 12;
// A plan that uses this much of the limit leaves too little to be worth another round.
constexpr double kCloseEnough = 0.85;
// The most that one measurement may move the budget. A count of zero would move it without bound.
constexpr double kLargestCorrection = 16;

// The loss that a limit is held against.
double HeldLoss(Criterion criterion, const Conversion& conversion, const Plan& plan) {
  if (!plan.measured) return PredictLoss(criterion, plan.error(), conversion) * (1 - 1e-9);
  const Accuracy& accuracy = *plan.measured;
  if (criterion == Criterion::kKl) return accuracy.kl->bound;
  if (criterion == Criterion::kAgreement) return accuracy.disagreement->bound;
  if (criterion == Criterion::kDrop) return std::max(accuracy.drop->bound, 0.0);
  double worst = 0;
  for (const auto& [part, noise] : accuracy.noise) worst = std::max(worst, noise.bound);
  return worst;
}

// By what factor the error is above what the tightest limit allows, and which that is.
std::pair<double, Criterion> Excess(const Goal& goal, const Conversion& conversion,
                                    const Plan& plan) {
  std::pair worst(0.0, goal.accuracy.begin()->first);
  for (const auto& [criterion, limit] : goal.accuracy) {
    const double loss = HeldLoss(criterion, conversion, plan);
    if (loss > 0)
      worst = std::max(
          worst,
          std::pair(std::pow(loss / LossOf(criterion, limit), ErrorPower(criterion)), criterion));
  }
  return worst;
}

// To four digits, on the side that can be met.
double Loosened(Criterion criterion, double value) {
  if (value == 0) return 0;
  const double unit = std::pow(10, 3 - std::floor(std::log10(std::abs(value))));
  const bool at_least = criterion == Criterion::kSqnr || criterion == Criterion::kAgreement;
  return (at_least ? std::floor(value * unit) : std::ceil(value * unit)) / unit;
}

Profile WithHeadroom(Profile profile) {
  for (size_t g = 0; g < profile.grids.size(); ++g) {
    if (!profile.structure.grids[g].fixed.empty()) continue;
    GridProfile& grid = profile.grids[g];
    const double range = kHeadroom * (grid.high - grid.low);
    const auto widen = [&](ErrorModel& model) {
      // A grid with no rounding error holds whole numbers exactly, or does not matter.
      if (model.rounding == 0 || model.most >= range) return;
      model = {.rounding = model.rounding, .reference = range, .least = range, .most = range};
    };
    widen(grid.model);
    for (GridWidth& width : grid.widths) {
      widen(width.model);
      width.error = width.model.At(width.model.BestRange(width.bits), width.bits);
    }
  }
  profile.notes.emplace_back(
      "Unseen samples needed wider ranges than the calibration showed, so the activations' ranges "
      "were doubled. More samples would give a better plan.");
  return profile;
}

}  // namespace

std::vector<Conflict> Missed(const Goal& goal, const Conversion& conversion, const Plan& plan) {
  std::vector<Conflict> conflicts;
  for (const auto& [criterion, limit] : goal.accuracy) {
    const double loss = HeldLoss(criterion, conversion, plan);
    if (loss > LossOf(criterion, limit))
      conflicts.push_back(
          {NameOf(criterion), limit, Loosened(criterion, InUsersUnits(criterion, loss))});
  }
  return conflicts;
}

Verdict SearchErrorBudget(const Planner& planner, const Conversion& conversion, const Build& build,
                          int rounds_to_improve) {
  const Goal& goal = planner.goal();
  const auto make = [&](double budget) { return planner.Within(budget).value(); };
  if (goal.accuracy.empty()) {
    Plan plan = make(INFINITY);
    if (build) build(plan);
    return {std::move(plan)};
  }
  const double least_by_default = planner.LeastError(false);
  const double least = planner.LeastError(true);
  double budget = goal.Tightest(conversion).second;
  double holds = 0;         // The largest predicted error that met the limits,
  double fails = INFINITY;  // and the least that did not.
  std::optional<Verdict> best;
  // Tensors are raised only once the best of the default widths is seen to fail.
  double floor = least_by_default;
  for (int round = 1;; ++round) {
    budget = round < kMostRounds ? std::max(budget, floor) : least;
    Plan plan = make(budget);
    const double error = plan.error();
    if (best && error <= holds) return *best;
    if (build) build(plan);
    const auto [excess, binding] = Excess(goal, conversion, plan);
    if (excess <= 1) {
      best = {std::move(plan), true, binding};
      holds = error;
      if (excess > kCloseEnough || !build) return *best;
    } else {
      if (budget <= least || error <= least * (1 + 1e-9)) return {std::move(plan), false, binding};
      if (budget <= floor) floor = least;
      fails = error;
    }
    if (best && round >= std::min(rounds_to_improve, kMostRounds)) return *best;
    // The error model is corrected by what was measured. Each miss aims a little lower.
    const double aim = best ? 0.95 : std::pow(0.9, round);
    budget = error * aim / std::clamp(excess, 1 / kLargestCorrection, kLargestCorrection);
    if (best && (budget <= holds || budget >= fails)) budget = std::sqrt(holds * fails);
  }
}

std::optional<Plan> PursueWithHeadroom(Profile& profile, const Target& target, Goal goal,
                                       const Build& build, int rounds_to_improve) {
  if (goal.weight_bits.empty()) goal.weight_bits = target.weights.default_bits;
  if (goal.activation_bits.empty()) goal.activation_bits = target.activations.default_bits;
  Profile roomy = WithHeadroom(profile);
  const Planner planner(roomy, target, goal);
  // Where rounding alone is predicted to miss the limit, clipping is not the cause.
  if (planner.LeastError(false) > goal.Tightest(roomy.conversion).second) return std::nullopt;
  Verdict verdict = SearchErrorBudget(planner, roomy.conversion, build, rounds_to_improve);
  if (!verdict.met) return std::nullopt;
  planner.AddPrices(verdict.plan, verdict.binding);
  profile = std::move(roomy);
  return std::move(verdict.plan);
}

}  // namespace quantplan
