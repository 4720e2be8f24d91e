#include "src/pipeline/file_limits.h"

#include <algorithm>
#include <cmath>

#include "src/plan/planner.h"

namespace quantplan {
namespace {

constexpr int kMostCorrections = 8;
constexpr double kSecondsToHold = 1;
// A time is held to this share of its limit, since the next measurement will differ a little.
constexpr double kTimeMargin = 0.97;
// A plan that uses this share of a limit leaves too little to be worth another round.
constexpr double kFullFile = 0.998;
constexpr double kFullCompressedFile = 0.99;
constexpr double kFullTime = 0.97;

double RoundedUp(double value, int digits) {
  const double unit = std::pow(10, digits - 1 - std::floor(std::log10(value)));
  return std::ceil(value * unit) / unit;
}

bool LoadsAsFloatModel(const Structure& structure, const Plan& plan) {
  for (size_t w = 0; const WeightPlan& weight : plan.weights) {
    const bool is_table = structure.weights[w++].kind == "table";
    if (!weight.is_float() && (is_table || !weight.storage_only)) return false;
  }
  return std::ranges::all_of(plan.grids, &GridPlan::is_float);
}

}  // namespace

FileLimits::FileLimits(const Profile& profile, const Target& target, const Goal& goal,
                       const PlanningInputs* inputs, const Measurement* measurement)
    : profile_(profile),
      target_(target),
      goal_(goal),
      inputs_(inputs),
      measurement_(measurement),
      limits_(SizeCaps(profile.structure, target, goal)) {
  std::erase_if(limits_,
                [&](const auto& cap) { return !IsEstimated(cap.first, profile.structure); });
  caps_ = limits_;
  if (limits_.contains(kLatency))
    float_time_ = CostModel{profile.structure, target}.TotalsInFloat().at(kLatency);
}

Goal FileLimits::Corrected() const {
  Goal goal = goal_;
  goal.max_bits_per_weight.reset();
  for (const auto& [size, cap] : caps_) goal.sizes[size] = {std::max(cap, 0.0)};
  return goal;
}

void FileLimits::RecordSizes(const Candidate& candidate, Written& written) const {
  if (!inputs_->blueprint && !limits_.contains(kFileSize)) return;
  for (const auto& [size, amount] : WrittenSizes(*inputs_, profile_, candidate))
    written.amounts[size] = amount;
}

void FileLimits::Record(const Candidate& candidate) {
  if (!inputs_ || !inputs_->blueprint || limits_.empty()) return;
  Written& written = written_[candidate.plan.allocation()];
  written.amounts = candidate.plan.totals;
  RecordSizes(candidate, written);
}

// This leaves out the refit, which is costly, and changes only the values of the weights.
FileLimits::Written& FileLimits::Write(const Plan& plan) {
  const auto [entry, is_new] = written_.try_emplace(plan.allocation(), plan.totals);
  Written& written = entry->second;
  if (!is_new || !inputs_) return written;
  Candidate candidate = RoundWeights(inputs_->analyzed, *measurement_, inputs_->setting(), plan);
  SettleScales(inputs_->analyzed, target_, candidate);
  RecordSizes(candidate, written);
  if (!limits_.contains(kLatency)) return written;
  written.timing = TimeWritten(*inputs_, candidate, kSecondsToHold);
  const double share = written.timing->seconds / written.timing->float_seconds;
  // If both models run the same kernels, a small difference is noise.
  const bool is_as_float =
      LoadsAsFloatModel(profile_.structure, plan) && std::abs(share - 1) < 2 * (1 - kTimeMargin);
  written.amounts[kLatency] = float_time_ * (is_as_float ? 1 : share);
  written.margin = is_as_float ? 1 : kTimeMargin;
  return written;
}

double FileLimits::FloatMilliseconds(const Written& written) const {
  return written.timing ? 1e3 * written.timing->float_seconds : 1e-6 * float_time_;
}

double FileLimits::Limit(Resource size, const Written& written) const {
  if (size != kLatency || goal_.sizes.at(size).is_percentage) return limits_.at(size);
  return float_time_ * 1e-6 * goal_.sizes.at(size).value / FloatMilliseconds(written);
}

// The most that a plan's file may come to.
double FileLimits::Aim(Resource size, const Written& written) const {
  return Limit(size, written) * (size == kLatency ? written.margin : 1);
}

double FileLimits::FullShare(Resource size) const {
  if (size == kLatency) return kFullTime;
  return size == kFlash && target_.has_npu() ? kFullCompressedFile : kFullFile;
}

bool FileLimits::IsByWeight() const {
  return goal_.max_bits_per_weight &&
         BitsPerWeight(profile_.structure, limits_.at(kFileSize) + 1) > *goal_.max_bits_per_weight;
}

Conflict FileLimits::ConflictWith(Resource size, const Plan& plan) {
  const Written& written = Write(plan);
  const double needed = written.amounts.at(size);
  if (size == kLatency) {
    // With room for the noise of two more measurements.
    const double share = needed / float_time_ / (written.margin * written.margin);
    const double milliseconds = FloatMilliseconds(written);
    return {LimitName(size), Limit(size, written) / float_time_ * milliseconds,
            RoundedUp(share * milliseconds, 3), RoundedUp(share, 3)};
  }
  if (size != kFileSize || !IsByWeight()) return {LimitName(size), limits_.at(size), needed};
  return {kMaxBitsPerWeight, *goal_.max_bits_per_weight,
          RoundedUp(BitsPerWeight(profile_.structure, needed), 4)};
}

std::vector<Conflict> FileLimits::Enforce(const Plan& plan, double overshoot) {
  std::vector<Conflict> conflicts;
  for (auto& [size, cap] : caps_) {
    const Written& written = Write(plan);
    const double excess = written.amounts.at(size) - Aim(size, written);
    if (excess <= 0) continue;
    cap = std::min(cap, plan.totals.at(size)) - std::ceil(overshoot * excess);
    conflicts.push_back(ConflictWith(size, plan));
  }
  return conflicts;
}

Plan FileLimits::MostAccurate() const {
  Goal goal = Corrected();
  if (!goal.ConcernsActivations() || profile_.structure.deployment) goal.minimize = kError;
  return Planner(profile_, target_, goal).Within(INFINITY).value();
}

std::vector<Conflict> FileLimits::Settle() {
  if (caps_.empty()) return {};
  std::optional<std::pair<double, Amounts>> best;  // The least error that held, and its caps.
  Amounts too_high;                                // The least estimates that did not.
  for (int round = 0; round < kMostCorrections; ++round) {
    if (inputs_) inputs_->workers.Report("Trying files", round, kMostCorrections);
    const Amounts tried = caps_;
    const Plan plan = MostAccurate();
    const bool is_new = !written_.contains(plan.allocation());
    const bool holds = Enforce(plan).empty();
    if (holds && (!best || plan.error() < best->first)) best = {plan.error(), tried};
    bool is_full = true;
    for (auto& [size, cap] : caps_) {
      const Written& written = Write(plan);
      const double estimate = plan.totals.at(size);
      const double aim = Aim(size, written), amount = written.amounts.at(size);
      double& ceiling = too_high.try_emplace(size, INFINITY).first->second;
      if (amount > aim) ceiling = std::min(ceiling, estimate);
      if (amount > aim || !holds) continue;
      is_full &= amount >= aim * FullShare(size);
      cap = std::floor(std::min(estimate + aim - amount, (estimate + ceiling) / 2));
    }
    if (holds && (is_full || !is_new || !inputs_)) break;
  }
  if (inputs_) inputs_->workers.Report("Trying files", kMostCorrections, kMostCorrections);
  if (!best) return Refuse(too_high);
  caps_ = best->second;
  return {};
}

// The planner takes a cap of nothing for the least that it can reach. Time comes first, so that its
// nearest value is one within the limit on size.
std::vector<Conflict> FileLimits::Refuse(const Amounts& too_high) {
  if (caps_.contains(kLatency) && std::isfinite(too_high.at(kLatency))) caps_[kLatency] = 0;
  for (int round = 0; round < kMostCorrections; ++round) {
    const std::vector<Conflict> conflicts = Enforce(MostAccurate());
    if (std::ranges::all_of(conflicts,
                            [](const Conflict& c) { return c.limit == LimitName(kLatency); }))
      return conflicts;
  }
  const Written& last = Write(MostAccurate());
  for (auto& [size, cap] : caps_) {
    if (size != kLatency && last.amounts.at(size) > Aim(size, last)) cap = 0;
  }
  return Enforce(MostAccurate());
}

void FileLimits::Restate(Plan& plan) {
  for (Price& price : plan.prices) {
    if (!price.size || !limits_.contains(*price.size)) continue;
    const Resource size = *price.size;
    const Written& written = Write(plan);
    if (written.timing) RecordTiming(*written.timing, plan);
    const double limit = Limit(size, written);
    const bool is_by_weight = size == kFileSize && IsByWeight();
    double unit = 1;
    if (size == kLatency) unit = FloatMilliseconds(written) / float_time_;
    if (is_by_weight) unit = BitsPerWeight(profile_.structure, 1);
    // The next plan's file is taken to differ from its estimate as this one's does.
    if (price.next) {
      const double needed = price.next->limit + written.amounts.at(size) - plan.totals.at(size);
      price.next->limit = unit * std::max(needed * limit / Aim(size, written), limit + 1);
    }
    if (price.slope) {
      const double more = (price.slope->limit - price.limit) * limit / Aim(size, written);
      price.slope->limit = unit * (limit + more);
      price.slope->growth = more / limit;
    }
    price.limit = unit * limit;
    if (is_by_weight) {
      price.name = kMaxBitsPerWeight;
      price.limit = *goal_.max_bits_per_weight;
    }
  }
  // Of two limits on the file's size, the looser costs nothing.
  if (!goal_.max_bits_per_weight || !goal_.sizes.contains(kFileSize)) return;
  Goal in_bytes = goal_;
  in_bytes.max_bits_per_weight.reset();
  plan.prices.push_back(
      IsByWeight()
          ? Price{.name = LimitName(kFileSize),
                  .size = kFileSize,
                  .limit = SizeCaps(profile_.structure, target_, in_bytes).at(kFileSize)}
          : Price{
                .name = kMaxBitsPerWeight, .size = kFileSize, .limit = *goal_.max_bits_per_weight});
}

}  // namespace quantplan
