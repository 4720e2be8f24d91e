#pragma once

#include <optional>

#include "src/plan/converters.h"
#include "src/plan/plan.h"
#include "src/plan/search.h"

namespace quantplan {

// Turns a profile into plans for one goal. It runs no model, and keeps references to the profile
// and the target. The goal must have no SizeConflicts.
class Planner {
 public:
  // Throws InputError if the goal asks for what the target lacks or the profile did not measure.
  Planner(const Profile& profile, const Target& target, Goal goal);

  [[nodiscard]] const Goal& goal() const { return goal_; }
  [[nodiscard]] const Quantities& caps() const { return caps_; }

  // The best plan within the limits on size whose predicted error is at most `budget`. It goes
  // beyond the default widths only if it must.
  [[nodiscard]] std::optional<Plan> Within(double budget) const;

  // The least error within the limits on size, with the default widths or with any.
  [[nodiscard]] double LeastError(bool promoting) const;

  // Adds what each limit costs, and what a little more of it would buy. `binding` is the accuracy
  // limit that set the plan's budget.
  void AddPrices(Plan& plan, Criterion binding) const;

  // The least that a size can come to.
  [[nodiscard]] double Least(Quantity size) const {
    return problem_.Value(size, problem_.Narrowest());
  }

 private:
  [[nodiscard]] AllocationProblem TableWithReserve() const;
  [[nodiscard]] std::optional<Found> Best(const AllocationProblem& problem, Quantity objective,
                                          Quantities caps, const Choice& start,
                                          Patience patience = Patience::kThorough) const;
  [[nodiscard]] Plan Finish(const AllocationProblem& problem, const Found& found) const;

  const Profile& profile_;
  const Target& target_;
  Goal goal_;
  std::vector<AllowedFormats> menus_;
  Converters converters_;
  AllocationProblem problem_;
  Quantities at_8_bits_;
  Quantities caps_;
};

// The limits on size that even the narrowest widths break. This needs no measurement.
std::vector<Conflict> SizeConflicts(const Structure& structure, const Target& target,
                                    const Goal& goal);

// The menus without their reserves.
std::vector<AllowedFormats> DefaultsOnly(std::vector<AllowedFormats> menus);

}  // namespace quantplan
