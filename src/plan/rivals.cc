#include "src/plan/rivals.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/matrix.h"
#include "src/plan/planner.h"

namespace quantplan {
namespace {

// A rival is the best plan if a weight with at least this share of the error were this much worse,
// or if a dominant table were this much better.
constexpr double kLeastShare = 0.1;
constexpr double kSuspicion = 3;
// Standard deviations of the logarithm: of a weight's error after recovery against its probe, of
// the error that all plans share, and of one observation.
constexpr float kOwnSpread = 0.5F;
constexpr float kCommonSpread = 2;
constexpr float kNoise = 0.05F;

void ScaleErrors(WeightProfile& weight, double factor) {
  weight.factor *= factor;
  for (WeightWidth& width : weight.widths) width.error *= factor;
}

// The best plan, then its rivals, each with its errors as the profile has them.
std::vector<Plan> FindRivals(Profile& profile, const Target& target, const Goal& goal,
                             int most_rivals) {
  const auto best_plan = [&] { return Planner(profile, target, goal).Within(INFINITY).value(); };
  std::vector<Plan> plans = {best_plan()};
  const auto add_rival = [&](size_t w, double factor) {
    const WeightProfile measured = profile.weights[w];
    ScaleErrors(profile.weights[w], factor);
    Plan rival = best_plan();
    profile.weights[w] = measured;
    rival.totals[Quantity::kError] -= rival.weights[w].error * (1 - 1 / factor);
    rival.weights[w].error /= factor;
    if (std::ranges::count(plans, rival.Bits(), &Plan::Bits) == 0)
      plans.push_back(std::move(rival));
  };
  // Every layer comes after a table, so the refit may cancel more of its error than of theirs.
  if (const int table = profile.structure.DominantTable(); table != kNone)
    add_rival(table, 1 / kSuspicion);
  std::vector<size_t> order(profile.weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](size_t w) { return plans[0].weights[w].error; });
  for (const size_t w : order) {
    if (std::ssize(plans) > most_rivals ||
        plans[0].weights[w].error <= kLeastShare * plans[0].error())
      break;
    add_rival(w, kSuspicion);
  }
  return plans;
}

}  // namespace

// If weight w's errors are off by exp(d_w), then to first order log(observed / predicted) of a plan
// is a constant plus sum(share_w d_w). With Gaussian priors, d is a ridge regression.
void CorrectByRivals(Profile& profile, const Target& target, const Goal& goal, int most_rivals,
                     const std::function<double(const Plan&)>& observe) {
  if (most_rivals == 0) return;
  const std::vector<Plan> plans = FindRivals(profile, target, goal, most_rivals);
  if (plans.size() == 1) return;
  const int64_t count = std::ssize(plans);
  Matrix shares(count, std::ssize(profile.weights));
  Matrix surprises(1, count);
  for (int64_t p = 0; p < count; ++p) {
    for (int64_t w = 0; w < shares.columns; ++w)
      shares(p, w) = static_cast<float>(plans[p].weights[w].error / plans[p].error());
    surprises(0, p) = static_cast<float>(std::log(observe(plans[p]) / plans[p].error()));
    if (!std::isfinite(surprises(0, p))) return;
  }
  Matrix covariance(count, count);
  std::ranges::fill(covariance.values, kCommonSpread * kCommonSpread);
  for (int64_t p = 0; p < count; ++p) covariance(p, p) += kNoise * kNoise;
  AddGram(shares.View(), covariance, kOwnSpread * kOwnSpread);
  if (!Cholesky(covariance)) return;
  SolveRight(covariance, surprises);
  Matrix corrections(1, shares.columns);
  Multiply(surprises.View(), shares.View(), corrections.View(), kOwnSpread * kOwnSpread);
  for (int64_t w = 0; w < shares.columns; ++w)
    ScaleErrors(profile.weights[w], std::exp(corrections(0, w)));
}

}  // namespace quantplan
