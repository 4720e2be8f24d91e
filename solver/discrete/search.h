// The exact search for the best choice in a Problem.
#pragma once

#include <optional>

#include "solver/discrete/problem.h"

namespace discrete {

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
std::optional<Found> Search(const Problem& problem, Resource objective, const Amounts& caps,
                            const Choice& start = {}, Patience patience = Patience::kThorough);

// What Search is made of. Rows here are only those that can bind. A search that is cut short before
// anything fits gives an empty choice. `known` fits, or is empty.
struct CappedRow {
  Row row;
  double cap = 0;
  bool local = false;  // One of many that each hold a few variables.
};

// The least and the most that a row can come to.
std::pair<double, double> Bounds(const Row& row);

bool Fits(const std::vector<CappedRow>& limits, const Choice& choice);

// For one row without pairwise costs under one cap: a multiple-choice knapsack.
std::optional<Found> SearchKnapsack(const Problem& problem, const Row& objective,
                                    const CappedRow& limit);

// The corners of the lower convex hull of `value` against `load`, neither with pairwise costs. No
// choice has less value at as little load as a corner.
struct Tradeoff {
  double load = 0;
  double value = 0;
};
std::vector<Tradeoff> LowerHull(const Problem& problem, const Row& value, const Row& load);

// For several limits, where each local one holds few variables.
std::optional<Found> SearchPriced(const Problem& problem, const Row& objective,
                                  const std::vector<CappedRow>& limits, const Choice& known);

// For anything, with HiGHS, but slowly.
std::optional<Found> SearchMixedInteger(const Problem& problem, const Row& objective,
                                        const std::vector<CappedRow>& limits, const Choice& known);

}  // namespace discrete
