// Which parts of a model run on integers, and which in float.
//
// An activation in float has no error and no scale, so this is no choice of a width, and the
// geometric program cannot make it. It is made first, by the exact search on the cost model of
// time. A placement is the formats that this leaves to the planner: one for each activation, and
// for each weight those that take no longer.
#pragma once

#include <optional>

#include "src/plan/allowed_formats.h"
#include "src/plan/time_model.h"

namespace quantplan {

// Whether the planner may keep activations in float to save time. It may not if the user named
// their widths, or limited what only integers make smaller.
bool MayStayFloat(const Target& target, const Goal& goal);

// `allowed` with each activation in float that may be. No placement has fewer bytes or less error.
AllowedByTensor PlaceInFloat(AllowedByTensor allowed, const Target& target, const Goal& goal);

// For a target whose runtime is ONNX Runtime. Keeps references to its arguments.
class Placer {
 public:
  // `caps` must be within reach of PlaceInFloat's formats, apart from one on time. That one is
  // raised to the least time there is.
  Placer(const Profile& profile, const Target& target, const Goal& goal,
         const AllowedByTensor& allowed, Amounts caps);

  // Those to try for a budget of error, in this order: the default, the best that should be within
  // the budget, and the safest. It stops at the first for which `serves` is true.
  void TryEach(double budget, const std::function<bool(const AllowedByTensor&)>& serves) const;

  // The placement that an allocation has.
  [[nodiscard]] AllowedByTensor Place(const Allocation& allocation) const;
  // Whether the default has this activation on integers.
  [[nodiscard]] bool IsFasterOnIntegers(TensorId grid) const {
    return !fastest_.at(grid).is_float();
  }

  [[nodiscard]] const AllowedByTensor& safest() const { return safest_; }
  [[nodiscard]] double least_time() const { return least_time_; }
  // In which placements and widths are all free.
  [[nodiscard]] const AllocationProblem& problem() const { return problem_; }
  [[nodiscard]] const Amounts& caps() const { return caps_; }

 private:
  [[nodiscard]] bool WantsEveryByte() const;
  [[nodiscard]] std::optional<Allocation> Find(Resource objective, const Amounts& caps) const;

  const Target& target_;
  const Goal& goal_;
  const AllowedByTensor& allowed_;
  TimeModel times_;
  AllocationProblem problem_;
  Amounts caps_;
  Choice quickest_;     // Within the caps. Empty if the search found none.
  Allocation fastest_;  // Whatever the caps.
  double least_time_ = 0;
  AllowedByTensor safest_;
};

}  // namespace quantplan
