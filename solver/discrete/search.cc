#include "solver/discrete/search.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace discrete {
namespace {

// Turns each pairwise table in which one variable has a single option into a unary one, and leaves
// one unary table a variable.
Row Simplify(const Row& row) {
  if (row.pairwise.empty()) return row;
  Row simple{row.fixed};
  std::map<int, std::vector<double>> costs;
  for (const Row::Unary& entry : row.unary) costs[entry.variable] = entry.costs;
  for (const Row::Pairwise& pair : row.pairwise) {
    if (pair.columns > 1 && pair.columns < std::ssize(pair.costs)) {
      simple.pairwise.push_back(pair);
      continue;
    }
    std::vector<double>& own = costs[pair.columns > 1 ? pair.second : pair.first];
    own.resize(pair.costs.size());
    std::ranges::transform(own, pair.costs, own.begin(), std::plus{});
  }
  for (auto& [variable, own] : costs) simple.unary.push_back({variable, std::move(own)});
  return simple;
}

// The best that fits among the start, and the choices that give one level to all that can take it.
Choice BestGuess(const Problem& problem, const Row& objective, const std::vector<CappedRow>& limits,
                 const Choice& start) {
  std::set<Choice> guesses = {start, problem.Highest()};
  std::set<int> all_levels;
  for (const std::vector<int>& levels : problem.levels)
    all_levels.insert(levels.begin(), levels.end());
  for (const int level : all_levels) {
    Choice uniform;
    for (const std::vector<int>& levels : problem.levels) {
      const auto higher = std::ranges::upper_bound(levels, level);
      uniform.push_back(std::max(0, static_cast<int>(higher - levels.begin()) - 1));
    }
    guesses.insert(std::move(uniform));
  }
  Choice best;
  for (const Choice& guess : guesses) {
    if (Fits(limits, guess) && (best.empty() || objective.Value(guess) < objective.Value(best)))
      best = guess;
  }
  return best;
}

// A gap that is worth a slower search. Losses are seldom known more exactly than this.
constexpr double kWideGap = 0.02;

std::optional<Found> SearchRow(const Problem& problem, const Row& objective,
                               std::vector<CappedRow> limits, const Choice& start,
                               Patience patience) {
  if (limits.empty()) limits.emplace_back();
  if (limits.size() == 1 && objective.pairwise.empty() && limits[0].row.pairwise.empty()) {
    return SearchKnapsack(problem, objective, limits[0]);
  }
  std::optional<Found> priced =
      SearchPriced(problem, objective, limits, BestGuess(problem, objective, limits, start));
  if (!priced || priced->gap < kWideGap) return priced;
  if (patience == Patience::kThorough) {
    std::optional<Found> thorough = SearchMixedInteger(problem, objective, limits, priced->choice);
    if (thorough && thorough->gap < priced->gap && Fits(limits, thorough->choice)) return thorough;
  }
  return priced->choice.empty() ? std::nullopt : priced;
}

// For an objective that is the largest of many rows. Its least value is found by bisection on a cap
// for them all, with the loss minimised under each.
std::optional<Found> SearchPeak(const Problem& problem, Resource peak, Amounts caps,
                                const Choice& start, Patience patience) {
  const double budget =
      caps.contains(problem.loss) ? caps.extract(problem.loss).mapped() : INFINITY;
  double low = 0;
  for (const Row& row : problem.rows.at(peak)) low = std::max(low, Bounds(row).first);
  double proven = low;
  std::optional<Found> best;
  for (double high = INFINITY; low < high;) {
    if (best) caps[peak] = std::floor((low + high) / 2);
    const std::optional<Found> found = Search(problem, problem.loss, caps, start, patience);
    const double loss = found ? problem.Value(problem.loss, found->choice) : INFINITY;
    if (found && loss <= budget * (1 + 1e-12)) {
      best = found;
      high = problem.Value(peak, best->choice);
    } else if (best) {
      low = caps[peak] + 1;
      if (!found || loss * (1 - found->gap) > budget) proven = low;
    } else {
      return std::nullopt;
    }
  }
  best->gap = 1 - proven / problem.Value(peak, best->choice);
  return best;
}

}  // namespace

std::pair<double, double> Bounds(const Row& row) {
  std::pair bounds(row.fixed, row.fixed);
  const auto add = [&](const std::vector<double>& costs) {
    bounds.first += std::ranges::min(costs);
    bounds.second += std::ranges::max(costs);
  };
  for (const Row::Unary& entry : row.unary) add(entry.costs);
  for (const Row::Pairwise& pair : row.pairwise) add(pair.costs);
  return bounds;
}

bool Fits(const std::vector<CappedRow>& limits, const Choice& choice) {
  return !choice.empty() && std::ranges::all_of(limits, [&](const CappedRow& limit) {
    return limit.row.Value(choice) <= limit.cap;
  });
}

std::optional<Found> Search(const Problem& problem, Resource objective, const Amounts& caps,
                            const Choice& start, Patience patience) {
  if (problem.rows.at(objective).size() > 1)
    return SearchPeak(problem, objective, caps, start, patience);
  std::vector<CappedRow> limits;
  for (const auto& [resource, exact_cap] : caps) {
    // Other resources are whole numbers. A sum of losses depends on its order in the last places.
    const double cap = resource == problem.loss ? exact_cap * (1 + 1e-12) : exact_cap;
    for (const Row& row : problem.rows.at(resource)) {
      const auto [least, most] = Bounds(row);
      if (least > cap) return std::nullopt;
      if (most > cap) limits.push_back({Simplify(row), cap, problem.rows.at(resource).size() > 1});
    }
  }
  for (const Row& row : problem.pairings) limits.push_back({row, 1, true});
  return SearchRow(problem, Simplify(problem.rows.at(objective)[0]), std::move(limits), start,
                   patience);
}

}  // namespace discrete
