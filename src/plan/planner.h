#pragma once

#include <optional>

#include "solver/discrete/search.h"
#include "src/plan/allowed_formats.h"
#include "src/plan/converters.h"
#include "src/plan/placement.h"
#include "src/plan/plan.h"

namespace quantplan {

// Whether tensors may go above their default formats.
enum class Reserve { kWithout, kWith };

// Turns a profile into plans for one goal. It runs no model, and keeps references to the profile
// and the target. The goal must have no SizeConflicts. A limit on an estimated size that is
// out of reach is taken as the least that there is.
class Planner {
 public:
  // Throws InputError if the goal asks for what the target lacks or the profile did not measure.
  Planner(const Profile& profile, const Target& target, Goal goal);
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;

  // The best plan within the limits on size whose predicted error is at most `budget`. It goes
  // beyond the default widths only if it must.
  [[nodiscard]] std::optional<Plan> Within(double budget) const;

  // The least error within the limits on size.
  [[nodiscard]] double LeastError(Reserve reserve) const;

  // Adds what each limit costs, and what a little more of it would buy. `binding` is the accuracy
  // limit that set the plan's budget.
  void AddPrices(Plan& plan, Criterion binding) const;

  // Gives a plan the program and the duals of the tensors that are free to move: those that were
  // raised stay where they are, and so does its placement.
  void Relax(Plan& plan) const;

  // The least that a size can come to.
  [[nodiscard]] double Least(Resource size) const;

 private:
  [[nodiscard]] std::optional<discrete::Found> Best(
      const AllocationProblem& problem, Resource objective, Amounts caps, const Choice& start,
      discrete::Patience patience = discrete::Patience::kThorough) const;
  // Given a `near` plan, these start from its widths, and give only the totals, which is quicker.
  [[nodiscard]] std::optional<Plan> Propose(double budget, const Plan* near) const;
  [[nodiscard]] std::optional<Plan> Solve(const AllowedByTensor& allowed, const Amounts& caps,
                                          const Plan* near) const;
  [[nodiscard]] Plan TotalsOf(const AllocationProblem& problem, const Choice& choice) const;
  [[nodiscard]] AllocationProblem ProblemAround(const Plan& plan) const;
  [[nodiscard]] Amounts CapsAround(const Plan& plan) const;
  void AddSlopes(Plan& plan, Criterion binding) const;
  [[nodiscard]] const AllowedByTensor& Safest() const {
    return placer_ ? placer_->safest() : allowed_;
  }
  // Time is settled by the placement, which leaves the least error to be found.
  [[nodiscard]] Resource ObjectiveOfWidths() const {
    return goal_.objective() == kLatency ? kError : goal_.objective();
  }
  [[nodiscard]] Plan Finish(const AllowedByTensor& allowed, const AllocationProblem& problem,
                            const discrete::Found& found) const;
  [[nodiscard]] TensorPlan PlanTensor(TensorId id, const AllowedFormats& allowed,
                                      const NumberFormat& format) const;
  [[nodiscard]] WeightPlan PlanWeight(TensorPlan tensor, int index, const Allocation& allocation,
                                      double stretch) const;
  [[nodiscard]] GridPlan PlanGrid(TensorPlan tensor, int index, double range) const;

  const Profile& profile_;
  const Target& target_;
  Goal goal_;
  AllowedByTensor allowed_;
  Converters converters_;
  Amounts caps_;  // The placer has the one on time.
  std::optional<Placer> placer_;
};

// The limits on size that even the narrowest widths break. This needs no measurement. Estimated
// sizes are left out, as only a written file can tell, but not that of a GGUF file.
std::vector<Conflict> SizeConflicts(const Structure& structure, const Target& target,
                                    const Goal& goal);

// The goal's limits on size as numbers, with percentages worked out. A limit on the bits per
// weight is one on the file's size.
Amounts SizeCaps(const Structure& structure, const Target& target, const Goal& goal);

// The problem with the rows of error and of every size. Throws InputError on a format that was not
// measured.
AllocationProblem MakeProblem(const Profile& profile, const Target& target,
                              const AllowedByTensor& allowed, Reserve reserve = Reserve::kWithout,
                              double converter_error = 0);

}  // namespace quantplan
