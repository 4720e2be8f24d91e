#include "src/plan/search.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace quantplan {
namespace {

// Turns each product with a fixed factor into an entry, and leaves one entry a tensor.
Row Simplify(const AllocationProblem& problem, const Row& row) {
  if (row.products.empty()) return row;
  Row simple{row.fixed};
  std::map<int, std::vector<double>> costs;
  for (const Row::Entry& entry : row.entries) costs[entry.tensor] = entry.costs;
  for (auto [first, second, factor] : row.products) {
    if (problem.bits[second].size() > 1) std::swap(first, second);
    if (problem.bits[second].size() > 1) {
      simple.products.push_back({first, second, factor});
      continue;
    }
    costs[first].resize(problem.bits[first].size());
    for (size_t i = 0; i < costs[first].size(); ++i) {
      costs[first][i] += factor * problem.bits[first][i] * problem.bits[second][0];
    }
  }
  for (auto& [tensor, tensor_costs] : costs)
    simple.entries.push_back({tensor, std::move(tensor_costs)});
  return simple;
}

// The best that fits among the start, and the choices that give one width to all that can take it.
Choice BestGuess(const AllocationProblem& problem, const Row& objective,
                 const std::vector<CappedRow>& limits, const Choice& start) {
  std::set<Choice> guesses = {start, problem.Widest()};
  for (int bits = 1; bits <= 16; ++bits) {
    Choice uniform;
    for (const std::vector<int>& widths : problem.bits) {
      uniform.push_back(std::max(
          0, static_cast<int>(std::ranges::upper_bound(widths, bits) - widths.begin()) - 1));
    }
    guesses.insert(std::move(uniform));
  }
  Choice best;
  for (const Choice& guess : guesses) {
    if (Fits(problem, limits, guess) &&
        (best.empty() || problem.Value(objective, guess) < problem.Value(objective, best)))
      best = guess;
  }
  return best;
}

// A gap that is worth a slower search.
constexpr double kWideGap = 0.02;

std::optional<Found> SearchRow(const AllocationProblem& problem, const Row& objective,
                               std::vector<CappedRow> limits, const Choice& start,
                               Patience patience) {
  if (limits.empty()) limits.emplace_back();
  if (limits.size() == 1 && objective.products.empty() && limits[0].row.products.empty()) {
    return SearchKnapsack(problem, objective, limits[0]);
  }
  std::optional<Found> priced =
      SearchPriced(problem, objective, limits, BestGuess(problem, objective, limits, start));
  if (!priced || priced->gap < kWideGap) return priced;
  if (patience == Patience::kThorough) {
    std::optional<Found> thorough = SearchMixedInteger(problem, objective, limits, priced->choice);
    if (thorough && thorough->gap < priced->gap && Fits(problem, limits, thorough->choice))
      return thorough;
  }
  return priced->choice.empty() ? std::nullopt : priced;
}

// RAM is the largest of many rows, so its least value is found by bisection on a cap for them all.
std::optional<Found> SearchPeak(const AllocationProblem& problem, Quantities caps,
                                const Choice& start, Patience patience) {
  const double budget =
      caps.contains(Quantity::kError) ? caps.extract(Quantity::kError).mapped() : INFINITY;
  double low = problem.Value(Quantity::kRam, problem.Narrowest());
  double proven = low;
  std::optional<Found> best;
  for (double high = INFINITY; low < high;) {
    if (best) caps[Quantity::kRam] = std::floor((low + high) / 2);
    const std::optional<Found> found = Search(problem, Quantity::kError, caps, start, patience);
    const double error = found ? problem.Value(Quantity::kError, found->choice) : INFINITY;
    if (found && error <= budget * (1 + 1e-12)) {
      best = found;
      high = problem.Value(Quantity::kRam, best->choice);
    } else if (best) {
      low = caps[Quantity::kRam] + 1;
      if (!found || error * (1 - found->gap) > budget) proven = low;
    } else {
      return std::nullopt;
    }
  }
  best->gap = 1 - proven / problem.Value(Quantity::kRam, best->choice);
  return best;
}

}  // namespace

std::pair<double, double> Bounds(const AllocationProblem& problem, const Row& row) {
  std::pair bounds(row.fixed, row.fixed);
  for (const Row::Entry& entry : row.entries) {
    bounds.first += std::ranges::min(entry.costs);
    bounds.second += std::ranges::max(entry.costs);
  }
  for (const auto& [first, second, factor] : row.products) {
    bounds.first += factor * problem.bits[first].front() * problem.bits[second].front();
    bounds.second += factor * problem.bits[first].back() * problem.bits[second].back();
  }
  return bounds;
}

bool Fits(const AllocationProblem& problem, const std::vector<CappedRow>& limits,
          const Choice& choice) {
  return !choice.empty() && std::ranges::all_of(limits, [&](const CappedRow& limit) {
    return problem.Value(limit.row, choice) <= limit.cap;
  });
}

std::optional<Found> Search(const AllocationProblem& problem, Quantity objective,
                            const Quantities& caps, const Choice& start, Patience patience) {
  if (objective == Quantity::kRam) return SearchPeak(problem, caps, start, patience);
  std::vector<CappedRow> limits;
  for (const auto& [quantity, exact_cap] : caps) {
    // Sizes are whole numbers. A sum of errors depends on its order in the last places.
    const double cap = quantity == Quantity::kError ? exact_cap * (1 + 1e-12) : exact_cap;
    for (const Row& row : problem.rows.at(quantity)) {
      const auto [least, most] = Bounds(problem, row);
      if (least > cap) return std::nullopt;
      if (most > cap) limits.push_back({Simplify(problem, row), cap, quantity == Quantity::kRam});
    }
  }
  for (const Row& row : problem.pairings) limits.push_back({row, 1, true});
  return SearchRow(problem, Simplify(problem, problem.rows.at(objective)[0]), std::move(limits),
                   start, patience);
}

}  // namespace quantplan
