#include "src/plan/search.h"

#include <algorithm>

namespace quantplan {
namespace {

// Turns each product with a fixed factor into an entry, and leaves one entry a tensor.
Row Simplify(const Table& table, const Row& row) {
  if (row.products.empty()) return row;
  Row simple{row.fixed};
  std::map<int, std::vector<double>> costs;
  for (const Row::Entry& entry : row.entries) costs[entry.tensor] = entry.costs;
  for (auto [first, second, factor] : row.products) {
    if (table.bits[second].size() > 1) std::swap(first, second);
    if (table.bits[second].size() > 1) {
      simple.products.push_back({first, second, factor});
      continue;
    }
    costs[first].resize(table.bits[first].size());
    for (size_t i = 0; i < costs[first].size(); ++i) {
      costs[first][i] += factor * table.bits[first][i] * table.bits[second][0];
    }
  }
  for (auto& [tensor, tensor_costs] : costs) simple.entries.push_back({tensor, std::move(tensor_costs)});
  return simple;
}

// The least and the most that a row can come to.
std::pair<double, double> Bounds(const Table& table, const Row& row) {
  std::pair bounds(row.fixed, row.fixed);
  for (const Row::Entry& entry : row.entries) {
    bounds.first += std::ranges::min(entry.costs);
    bounds.second += std::ranges::max(entry.costs);
  }
  for (const auto& [first, second, factor] : row.products) {
    bounds.first += factor * table.bits[first].front() * table.bits[second].front();
    bounds.second += factor * table.bits[first].back() * table.bits[second].back();
  }
  return bounds;
}

// The rows that can be the largest.
std::vector<Row> ObjectiveRows(const Table& table, Quantity objective) {
  const std::vector<Row>& all = table.rows.at(objective);
  Row floor;
  for (const Row& row : all) floor.fixed = std::max(floor.fixed, Bounds(table, row).first);
  std::vector<Row> rows;
  for (const Row& row : all) {
    const auto [least, most] = Bounds(table, row);
    if (most > floor.fixed) rows.push_back(Simplify(table, row));
  }
  if (all.size() > 1 || rows.empty()) rows.push_back(floor);
  return rows;
}

}  // namespace

std::optional<Found> Search(const Table& table, Quantity objective, const Quantities& caps,
                            const Choice& start) {
  std::vector<CappedRow> limits;
  for (const auto& [quantity, exact_cap] : caps) {
    // Sizes are whole numbers. A sum of errors depends on its order in the last places.
    const double cap = quantity == Quantity::kError ? exact_cap * (1 + 1e-12) : exact_cap;
    for (const Row& row : table.rows.at(quantity)) {
      const auto [least, most] = Bounds(table, row);
      if (least > cap) return std::nullopt;
      if (most > cap) limits.push_back({Simplify(table, row), cap});
    }
  }
  const std::vector<Row> goal = ObjectiveRows(table, objective);
  if (limits.empty()) limits.emplace_back();
  if (goal.size() == 1 && limits.size() == 1 && goal[0].products.empty() && limits[0].row.products.empty()) {
    return SearchKnapsack(table, goal[0], limits[0]);
  }
  return SearchMixedInteger(table, goal, limits, start);
}

}  // namespace quantplan
