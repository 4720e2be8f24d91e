// A run of the user's score may take minutes, so few can be afforded. But the error model orders
// all plans along one line, from the smallest to the safest, and the score should rise along it.
// So this bisects the predicted error, on a logarithmic scale, between a plan that passed and one
// that failed. The answer is always a candidate that was scored and passed.
#include "src/pipeline/score_search.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "src/pipeline/search.h"
#include "src/plan/planner.h"

namespace quantplan {
namespace {

constexpr int kMostCandidates = 9;  // With the float model, that makes ten runs.
constexpr int kMostProposals = 40;  // Those that repeat a candidate cost no run.
// After so many results on one side, the end of the line is tried.
constexpr int kTriesBeforeEnd = 2;
// The search ends once the two plans are this close in the objective, or in predicted error.
constexpr double kCloseAmounts = 1.01;
constexpr double kCloseErrors = 1.02;

class ScoreSearch {
 public:
  ScoreSearch(const Profile& profile, const Target& target, const Goal& goal,
              const CandidateBuilder& builder, const Scoring& scoring)
      : profile_(profile),
        target_(target),
        goal_(goal),
        builder_(builder),
        scoring_(scoring),
        planner_(profile, target, goal),
        score_{.limit = *goal.min_score, .of_float = scoring.of_float} {}

  Candidate Run() && {
    // The other limits, alone, give the end of the line.
    smallest_ = SearchPlans(profile_, target_, goal_, builder_);
    if (!smallest_.plan.feasible()) return std::move(smallest_);
    high_ = smallest_.plan.error();
    safest_ = planner_.LeastError(Reserve::kWith);
    low_ = std::min(planner_.LeastError(Reserve::kWithout), high_);

    for (int proposal = 0; proposal < kMostProposals && !IsDone(); ++proposal) Try(NextBudget());
    scoring_.workers.Report("Scoring", 1, 1);
    // Every safer plan broke another limit, so the smallest is all that there is.
    if (score_.trials.empty()) Try(smallest_.plan.error());
    if (passed_ == 0) return Refusal();
    best_.plan.score = score_;
    const auto is_the_floats = [&](const auto& trial) { return trial.score == score_.of_float; };
    if (score_.trials.size() > 1 && std::ranges::all_of(score_.trials, is_the_floats)) {
      best_.plan.warnings.emplace_back(
          "every candidate scored exactly what the float model does. Check that the score reads "
          "the model whose path it is given.");
    }
    return std::move(best_);
  }

 private:
  [[nodiscard]] bool IsDone() const {
    if (std::ssize(score_.trials) == kMostCandidates) return true;
    if (passed_ == 0) return high_ <= safest_ && failed_ > 0;
    if (failed_ == 0) return low_ >= high_;
    return high_ <= kCloseErrors * low_ || AmountOf(best_.plan) <= kCloseAmounts * failed_amount_;
  }

  [[nodiscard]] double NextBudget() const {
    // Another limit on accuracy has most likely set the end of the line close to the answer.
    const bool is_first = passed_ + failed_ == 0;
    if (is_first && (!goal_.accuracy.empty() || high_ <= low_)) return high_;
    if (failed_ == 0 && passed_ >= kTriesBeforeEnd) return high_;
    if (passed_ == 0 && high_ <= low_) return safest_;
    if (passed_ == 0 && failed_ >= kTriesBeforeEnd) return low_;
    // The safest plan may have no error at all. A factor of 1e4 in error is nearly seven bits.
    return std::sqrt(std::max(low_, 1e-4 * high_) * high_);
  }

  void Try(double budget) {
    const bool is_end = budget >= smallest_.plan.error();
    const std::optional<Plan> proposed = is_end ? smallest_.plan : planner_.Within(budget);
    // Whole widths make a staircase, so many budgets give one plan.
    const Allocation allocation = proposed ? proposed->allocation() : Allocation{};
    if (!passes_.contains(allocation))
      passes_[allocation] = Judge(is_end ? smallest_ : Build(budget));
    if (passes_.at(allocation)) {
      ++passed_;
      low_ = budget;
    } else {
      ++failed_;
      high_ = proposed ? std::min(budget, proposed->error()) : budget;
    }
  }

  [[nodiscard]] Candidate Build(double budget) const {
    Goal capped = goal_;
    capped.most_error = budget;
    return SearchPlans(profile_, target_, capped, builder_);
  }

  // Whether a candidate passes. One that breaks another limit does not.
  bool Judge(Candidate candidate) {
    if (!candidate.plan.feasible()) return false;
    scoring_.workers.Report("Scoring", static_cast<int>(score_.trials.size()), kMostCandidates);
    const double amount = AmountOf(candidate.plan);
    const double score = scoring_.judge(candidate);
    score_.trials.push_back({amount, score});
    if (score < score_.limit) {
      failed_amount_ = amount;
      return false;
    }
    score_.of_plan = score;
    best_ = std::move(candidate);
    return true;
  }

  static double AmountOf(const Plan& plan) { return plan.totals.at(plan.objective); }

  [[nodiscard]] Candidate Refusal() const {
    const double nearest = std::ranges::max(score_.trials, {}, &UserScore::Trial::score).score;
    Plan refusal{.target = target_.name, .conflicts = {{kMinScore, score_.limit, nearest}}};
    refusal.score = score_;
    if (score_.of_float < score_.limit) {
      refusal.warnings.push_back(
          std::format("the float model itself scores only {:g}. A higher score counts as better, "
                      "so print an error rate with a minus sign.",
                      score_.of_float));
    }
    return {refusal};
  }

  const Profile& profile_;
  const Target& target_;
  const Goal& goal_;
  const CandidateBuilder& builder_;
  const Scoring& scoring_;
  Planner planner_;
  UserScore score_;
  Candidate smallest_;
  Candidate best_;  // The last that passed.
  std::map<Allocation, bool> passes_;

  // In predicted error: the most that passed and the least that failed, or else the line's ends.
  double low_ = 0;
  double high_ = 0;
  double safest_ = 0;  // Below the line's end, with tensors above their default widths.
  int passed_ = 0;
  int failed_ = 0;
  double failed_amount_ = 0;
};

}  // namespace

Candidate SearchByScore(const Profile& profile, const Target& target, const Goal& goal,
                        const CandidateBuilder& builder, const Scoring& scoring) {
  return ScoreSearch(profile, target, goal, builder, scoring).Run();
}

}  // namespace quantplan
