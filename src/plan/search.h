// The exact search for whole widths.
#pragma once

#include <optional>

#include "src/plan/table.h"

namespace quantplan {

struct Found {
  Choice choice;
  // How far the objective may be above its least possible value, as a share of itself. It is zero
  // unless the search was cut short.
  double gap = 0;
};

// The choice with the least objective among those within the caps, or nothing if none is. `start`
// is a guess, and may be empty or break a cap.
std::optional<Found> Search(const Table& table, Quantity objective, const Quantities& caps,
                            const Choice& start = {});

// What Search is made of. Rows here are only those that can bind.
struct CappedRow {
  Row row;
  double cap = 0;
};

// For one row without products under one cap: a multiple-choice knapsack.
std::optional<Found> SearchKnapsack(const Table& table, const Row& objective, const CappedRow& limit);

// For anything else: minimises the largest of the objective's rows with HiGHS.
std::optional<Found> SearchMixedInteger(const Table& table, const std::vector<Row>& objective,
                                        const std::vector<CappedRow>& limits, const Choice& start);

}  // namespace quantplan
