#include "src/plan/placement.h"

#include <algorithm>
#include <cmath>

#include "src/plan/planner.h"

namespace quantplan {
namespace {

// Of the bytes that a limit leaves above the smallest file, speed may take this share unasked.
constexpr double kMostShareOfRoom = 0.25;

bool IsOpen(TensorId id, const AllowedFormats& own, const Target& target, const Goal& goal) {
  return !id.is_weight() && own.pin.empty() && MayStayFloat(target, goal);
}

// Widths that the user names are all kept, so time is judged by the widest of them. That is not so
// if the user asks about time too.
bool KeepsNamedWidths(const Goal& goal) {
  return !goal.weight_bits.empty() && !goal.Concerns(kLatency);
}

}  // namespace

bool MayStayFloat(const Target& target, const Goal& goal) {
  return target.is_onnx_runtime() && target.allows_float && goal.activation_bits.empty() &&
         !goal.integer_io && !goal.ConcernsActivations();
}

AllowedByTensor PlaceInFloat(AllowedByTensor allowed, const Target& target, const Goal& goal) {
  for (auto& [id, own] : allowed) {
    if (IsOpen(id, own, target, goal))
      own = {.defaults = {NumberFormat{}}, .rule = "float takes no longer here"};
  }
  return allowed;
}

Placer::Placer(const Profile& profile, const Target& target, const Goal& goal,
               const AllowedByTensor& allowed, Amounts caps)
    : target_(target),
      goal_(goal),
      allowed_(allowed),
      times_(profile.structure, target),
      caps_(std::move(caps)) {
  AllowedByTensor open = allowed;
  for (auto& [id, own] : open) {
    if (IsOpen(id, own, target, goal)) own.defaults.emplace_back();
  }
  problem_ = MakeProblem(profile, target, open);
  if (KeepsNamedWidths(goal)) {
    AllocationProblem widest = problem_;
    for (size_t w = 0; w < profile.weights.size(); ++w)
      widest.options[w].assign(widest.options[w].size(), problem_.options[w].back());
    problem_.rows[kLatency] = {times_.RowFor(widest)};
  }
  fastest_ = Find(kLatency, {}).value();

  Amounts sizes = caps_;
  sizes.erase(kLatency);
  if (const auto found = Search(problem_, kLatency, sizes, {}, discrete::Patience::kQuick))
    quickest_ = found->choice;
  least_time_ = problem_.Value(kLatency, quickest_.empty() ? problem_.Highest() : quickest_);
  safest_ = PlaceInFloat(allowed, target, goal);
  if (!caps_.contains(kLatency)) return;
  caps_[kLatency] = std::max(caps_[kLatency], least_time_);
  if (const auto accurate = Find(kError, caps_)) safest_ = Place(*accurate);
}

std::optional<Allocation> Placer::Find(Resource objective, const Amounts& caps) const {
  const auto found = Search(problem_, objective, caps, quickest_, discrete::Patience::kQuick);
  return found ? std::optional(problem_.AllocationOf(found->choice)) : std::nullopt;
}

AllowedByTensor Placer::Place(const Allocation& allocation) const {
  AllowedByTensor placed = PlaceInFloat(allowed_, target_, goal_);
  for (auto& [id, own] : placed) {
    const NumberFormat& chosen = allocation.at(id);
    if (!id.is_weight()) {
      if (!chosen.is_float()) own = allowed_.at(id);
      if (goal_.Concerns(kLatency)) own.defaults = {chosen};
      if (caps_.contains(kLatency)) own.reserve.clear();
    } else if (!KeepsNamedWidths(goal_)) {
      const auto is_slower = [&](const NumberFormat& format) {
        return times_.OfLayers(id.index, format, allocation) >
               times_.OfLayers(id.index, chosen, allocation);
      };
      std::erase_if(own.defaults, is_slower);
      if (caps_.contains(kLatency)) std::erase_if(own.reserve, is_slower);
    }
  }
  return placed;
}

// Integer activations take bytes too: their own, and those that the weights need to make up for
// their error.
bool Placer::WantsEveryByte() const {
  if (goal_.minimize.value_or(kError) != kError) return true;
  if (!caps_.contains(kFileSize)) return false;
  const Row& file = problem_.rows.at(kFileSize)[0];
  double for_activations = 0;
  for (const auto& [tensor, costs] : file.unary) {
    const TensorId id = problem_.tensors[tensor];
    if (!id.is_weight() && IsFasterOnIntegers(id)) for_activations += costs.front();
  }
  return for_activations > kMostShareOfRoom * (caps_.at(kFileSize) - Bounds(file).first);
}

void Placer::TryEach(double budget,
                     const std::function<bool(const AllowedByTensor&)>& serves) const {
  const bool has_cap = caps_.contains(kLatency);
  if (!goal_.Concerns(kLatency) && MayStayFloat(target_, goal_) && WantsEveryByte()) {
    serves(safest_);
    return;
  }
  if (!has_cap && serves(Place(fastest_))) return;
  // Under a limit on time, the goal's own objective decides where the time is spent.
  const Resource objective = has_cap ? goal_.objective() : kLatency;
  if (objective != kError) {
    Amounts caps = caps_;
    if (std::isfinite(budget)) caps[kError] = budget;
    const std::optional<Allocation> found = Find(objective, caps);
    if (found && serves(Place(*found))) return;
  }
  serves(safest_);
}

}  // namespace quantplan
