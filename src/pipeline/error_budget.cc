// The planner can only predict, so it is given a budget of predicted error. Each round proposes the
// best plan within the budget, builds it, evaluates it, and corrects the budget by the result.
//
// A plan that was chosen because it did well on some samples does better on them than it will on
// others. So there are two stages:
//
//   Steering.    The budget follows forecasts from samples that certify nothing. This ends with
//                one plan, the anchor.
//   Certifying.  The anchor is tested on samples that nothing has looked at. If it fails, there is
//                a ladder of ever safer plans, which the anchor alone fixes. Each rung has its own
//                share of the risk, and the shares add up to kPromiseRisk. So however many are
//                tried, that is the most chance that one passes wrongly (Bonferroni; Angelopoulos
//                et al. 2021, "Learn then Test").
//
// Limits on size hold by construction, or by FileLimits. With only those, the first plan is
// certified and is done.
#include "src/pipeline/error_budget.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace quantplan {
namespace {

// The last round of all takes the safest plan there is, which ends the search either way.
constexpr int kMostSteeringRounds = 9;
constexpr int kMostRounds = 14;

// The shares of the risk: the anchor and the safest plan each get the first, and the rungs between
// them share the rest. A refusal's nearest value comes from the safest plan, so with equal shares
// that value is met when it is asked for.
constexpr double kAnchorRisk = 0.4 * kPromiseRisk;
constexpr double kLadderRisk = kPromiseRisk - 2 * kAnchorRisk;
// Each rung has this share of the error of the one before, which takes a third of a bit a weight.
constexpr double kRungRatio = 0.63;

// Steering aims at this share of the limit, and stops from the second on: what is left then is
// worth a fifth of a bit, and less than another round.
constexpr double kAim = 0.9;
constexpr double kCloseEnough = 0.75;
// The most that one measurement may move the budget. A count of zero would move it without bound.
constexpr double kLargestCorrection = 16;
// Peaks of new samples pass the calibration's by less than this by chance, which the tails cover.
constexpr double kLeastGrowth = 1.25;

// By what factor a plan's error is above what the tightest accuracy limit allows.
struct Excess {
  double factor = 0;
  Criterion criterion = Criterion::kKl;

  [[nodiscard]] bool holds() const { return factor <= 1; }
  // The budget that should use kAim of the limit, going by this plan.
  [[nodiscard]] double CorrectedBudget(const Plan& plan) const {
    return plan.error() * kAim / std::clamp(factor, 1 / kLargestCorrection, kLargestCorrection);
  }
};

Excess ExcessOf(const Goal& goal, const Conversion& conversion, const Plan& plan) {
  Excess worst;
  for (const auto& [criterion, limit] : goal.accuracy) {
    const double loss = HeldLoss(criterion, conversion, plan);
    const double factor =
        loss > 0 ? std::pow(loss / LossOf(criterion, limit), ErrorPower(criterion)) : 0;
    if (factor >= worst.factor) worst = {factor, criterion};
  }
  return worst;
}

// The errors that a grid would have if all its values were `factor` times as large.
void StretchRange(double factor, GridProfile& grid) {
  const auto stretch = [&](ErrorModel& model) {
    if (model.rounding == 0) return;  // It holds whole numbers exactly, or does not matter.
    model.clipping *= factor * factor;
    for (double* range : {&model.reference, &model.least, &model.most}) *range *= factor;
  };
  stretch(grid.model);
  for (GridWidth& width : grid.widths) {
    stretch(width.model);
    width.error = width.model.At(width.model.BestRange(width.bits), width.bits);
  }
}

class ErrorBudgetSearch {
 public:
  ErrorBudgetSearch(const Profile& profile, const Target& target, const Goal& goal,
                    std::optional<CandidateBuilder> builder)
      : profile_(profile), target_(target), goal_(goal), builder_(std::move(builder)) {
    StartFrom(profile);
    if (builder_ && !goal.accuracy.empty()) stage_ = Stage::kSteering;
  }

  BudgetOutcome Run() && {
    for (int round = 1;; ++round) {
      budget_ = round < kMostRounds ? std::max(budget_, floor_) : least_;
      budget_ = std::min(budget_, std::max(goal_.most_error, least_));
      Candidate& candidate = Build(planner_->Within(budget_).value());
      const Excess excess = Evaluate(candidate);
      if (stage_ == Stage::kSteering) {
        Steer(candidate.plan, excess, round);
      } else if (excess.holds() || IsSafest(candidate.plan)) {
        return {std::move(candidate), excess.holds(), excess.criterion, std::move(stretched_),
                std::move(planner_)};
      } else {
        Descend(candidate.plan, excess);
      }
    }
  }

 private:
  enum class Stage { kSteering, kCertifying };

  void StartFrom(const Profile& profile) {
    planner_ = std::make_unique<Planner>(profile, target_, goal_);
    built_.clear();
    if (!goal_.LimitsAccuracy()) return;
    budget_ = goal_.TightestBudget(profile.conversion);
    least_ = planner_->LeastError(Reserve::kWith);
    floor_ = builder_ ? planner_->LeastError(Reserve::kWithout) : least_;
    fails_ = INFINITY;
  }

  [[nodiscard]] bool IsSafest(const Plan& plan) const {
    return budget_ <= least_ || plan.error() <= least_ * (1 + 1e-9);
  }

  Candidate& Build(Plan plan) {
    const auto [entry, is_new] = built_.try_emplace(plan.allocation());
    if (is_new)
      entry->second = builder_ ? builder_->Build(std::move(plan)) : Candidate{std::move(plan)};
    return entry->second;
  }

  Excess Evaluate(Candidate& candidate) const {
    Plan& plan = candidate.plan;
    // With too few samples to keep some apart, a forecast is all that there can be.
    const bool is_final = plan.measured && plan.measured->evidence.is_estimate();
    if (stage_ == Stage::kSteering) {
      if (!plan.measured) plan.measured = builder_->forecast(candidate, kAnchorRisk);
    } else if (builder_ && !is_final) {
      plan.measured = builder_->certify(candidate, Risk(plan));
    }
    return ExcessOf(goal_, profile_.conversion, plan);
  }

  [[nodiscard]] double Risk(const Plan& plan) const {
    if (goal_.accuracy.empty()) return kPromiseRisk;
    if (rung_ == 0 || IsSafest(plan)) return kAnchorRisk;
    return kLadderRisk / std::exp2(rung_);  // These add up to kLadderRisk.
  }

  // Brackets the budget between one that holds and one that fails.
  void Steer(const Plan& plan, const Excess& excess, int round) {
    bool done = false;
    if (excess.holds()) {
      done = plan.error() <= holds_ || excess.factor > kCloseEnough;
      holds_ = plan.error();
      anchor_ = budget_;
    } else {
      if (!anchor_ && StretchRanges()) return;
      done = IsSafest(plan);
      fails_ = plan.error();
      if (budget_ <= floor_) floor_ = least_;
    }
    done |= round >= (anchor_ ? builder_->rounds_to_improve : kMostSteeringRounds);
    budget_ = excess.CorrectedBudget(plan);
    if (anchor_ && (budget_ <= holds_ || budget_ >= fails_)) budget_ = std::sqrt(holds_ * fails_);
    if (!done) return;
    budget_ = anchor_.value_or(budget_);
    stage_ = Stage::kCertifying;
  }

  // Goes down the ladder to the first rung that should hold. It stops at the floor on its way.
  void Descend(const Plan& plan, const Excess& excess) {
    if (rung_ == 0) ladder_top_ = plan.error();
    if (budget_ <= floor_) floor_ = least_;
    const double wanted = std::max(excess.CorrectedBudget(plan), floor_);
    do {
      ++rung_;
      budget_ = ladder_top_ * std::pow(kRungRatio, rung_);
    } while (budget_ > wanted);
  }

  // If the steering samples outgrow the calibration, the error is clipping, which more bits do not
  // mend. The search then starts again, once, from a copy of the profile with those ranges wider.
  bool StretchRanges() {
    if (!builder_->evaluator || std::exchange(checked_ranges_, true)) return false;
    for (size_t g = 0; const double growth : builder_->evaluator->RangeGrowth()) {
      if (growth > kLeastGrowth && profile_.structure.grids[g].fixed.empty()) {
        if (!stretched_) stretched_ = std::make_unique<Profile>(profile_);
        StretchRange(growth, stretched_->grids[g]);
      }
      ++g;
    }
    if (stretched_) StartFrom(*stretched_);
    return stretched_ != nullptr;
  }

  const Profile& profile_;
  const Target& target_;
  const Goal& goal_;
  std::optional<CandidateBuilder> builder_;
  std::unique_ptr<Planner> planner_;
  std::map<Allocation, Candidate> built_;

  Stage stage_ = Stage::kCertifying;
  double budget_ = INFINITY;
  double least_ = 0;  // The error of the safest plan.
  // The least budget for now. It keeps tensors from being raised until the best plan of the default
  // formats has been seen to fail.
  double floor_ = 0;

  // What steering has learnt:
  double holds_ = -1;             // The largest predicted error that held,
  std::optional<double> anchor_;  // the budget that gave it,
  double fails_ = INFINITY;       // and the least that failed.
  bool checked_ranges_ = false;
  std::unique_ptr<Profile> stretched_;

  double ladder_top_ = 0;  // The anchor's error.
  int rung_ = 0;
};

}  // namespace

// A prediction is shaded in its last places, so that a plan that uses exactly its budget passes.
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

BudgetOutcome SearchErrorBudget(const Profile& profile, const Target& target, const Goal& goal,
                                const std::optional<CandidateBuilder>& builder) {
  return ErrorBudgetSearch(profile, target, goal, builder).Run();
}

}  // namespace quantplan
