#pragma once

#include <optional>

#include "solver/discrete/search.h"
#include "src/plan/allowed_formats.h"
#include "src/plan/converters.h"
#include "src/plan/plan.h"

namespace quantplan {

// Whether tensors may go above their default formats.
enum class Reserve { kWithout, kWith };

// Turns a profile into plans for one goal. It runs no model, and keeps references to the profile
// and the target. The goal must have no SizeConflicts.
class Planner {
 public:
  // Throws InputError if the goal asks for what the target lacks or the profile did not measure.
  Planner(const Profile& profile, const Target& target, Goal goal);

  // The best plan within the limits on size whose predicted error is at most `budget`. It goes
  // beyond the default widths only if it must.
  [[nodiscard]] std::optional<Plan> Within(double budget) const;

  // The least error within the limits on size.
  [[nodiscard]] double LeastError(Reserve reserve) const;

  // Adds what each limit costs, and what a little more of it would buy. `binding` is the accuracy
  // limit that set the plan's budget.
  void AddPrices(Plan& plan, Criterion binding) const;

  // The least that a size can come to.
  [[nodiscard]] double Least(Resource size) const {
    return problem_.Value(size, problem_.Lowest());
  }

 private:
  [[nodiscard]] std::optional<discrete::Found> Best(
      const AllocationProblem& problem, Resource objective, Amounts caps, const Choice& start,
      discrete::Patience patience = discrete::Patience::kThorough) const;
  [[nodiscard]] Plan Finish(const AllocationProblem& problem, const discrete::Found& found) const;
  [[nodiscard]] TensorPlan PlanTensor(TensorId id, const NumberFormat& format) const;
  [[nodiscard]] WeightPlan PlanWeight(TensorId id, const Allocation& allocation,
                                      double stretch) const;
  [[nodiscard]] GridPlan PlanGrid(TensorId id, const NumberFormat& format, double range) const;

  const Profile& profile_;
  const Target& target_;
  Goal goal_;
  AllowedByTensor allowed_;
  Converters converters_;
  AllocationProblem problem_;  // Of the default formats.
  Amounts caps_;
};

// The limits on size that even the narrowest widths break. This needs no measurement.
std::vector<Conflict> SizeConflicts(const Structure& structure, const Target& target,
                                    const Goal& goal);

// The goal's limits on size as numbers, with percentages worked out.
Amounts SizeCaps(const Structure& structure, const Target& target, const Goal& goal);

// The problem with the rows of error and of every size. Throws InputError on a format that was not
// measured.
AllocationProblem MakeProblem(const Profile& profile, const Target& target,
                              const AllowedByTensor& allowed, Reserve reserve = Reserve::kWithout,
                              double converter_error = 0);

}  // namespace quantplan
