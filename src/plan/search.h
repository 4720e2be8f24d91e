// The exact search for whole widths.
#pragma once

#include <optional>

#include "src/plan/allocation_problem.h"

namespace quantplan {

struct Found {
  Choice choice;
  // How far the objective may be above its least possible value, as a share of itself. It is zero
  // unless the search was cut short.
  double gap = 0;
};

// Whether to spend seconds on a wide gap.
enum class Patience { kQuick, kThorough };

// The choice with the least objective among those within the caps, or nothing if none is. `start`
// is a guess, and may be empty or break a cap.
std::optional<Found> Search(const AllocationProblem& problem, Quantity objective,
                            const Quantities& caps, const Choice& start = {},
                            Patience patience = Patience::kThorough);

// What Search is made of. Rows here are only those that can bind. A search that is cut short before
// anything fits gives an empty choice. `known` fits, or is empty.
struct CappedRow {
  Row row;
  double cap = 0;
  bool local = false;  // One of many that each hold a few tensors.
};

// The least and the most that a row can come to.
std::pair<double, double> Bounds(const AllocationProblem& problem, const Row& row);

bool Fits(const AllocationProblem& problem, const std::vector<CappedRow>& limits,
          const Choice& choice);

// For one row without products under one cap: a multiple-choice knapsack.
std::optional<Found> SearchKnapsack(const AllocationProblem& problem, const Row& objective,
                                    const CappedRow& limit);

// For several limits, where few activations are live at once.
std::optional<Found> SearchPriced(const AllocationProblem& problem, const Row& objective,
                                  const std::vector<CappedRow>& limits, const Choice& known);

// For anything, with HiGHS, but slowly.
std::optional<Found> SearchMixedInteger(const AllocationProblem& problem, const Row& objective,
                                        const std::vector<CappedRow>& limits, const Choice& known);

}  // namespace quantplan
