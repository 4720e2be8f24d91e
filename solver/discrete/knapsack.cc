// Minimises sum(value) subject to sum(load) <= room, with one option for each variable.
//
// At the price p of the linear relaxation, an option's reduced cost is value + p load, less the
// least of that over its variable. Any solution costs at least the relaxation's bound plus its
// reduced costs, so only options whose reduced cost is below the gap to the best known solution can
// improve on it. Dynamic programming over those few, cheapest first, closes the gap (Pisinger
// 1995).
#include <algorithm>
#include <cmath>

#include "solver/discrete/search.h"

namespace discrete {
namespace {

constexpr size_t kMostStates = 20'000'000;  // Over the whole search: about a second.

constexpr int kNone = -1;

using KnapsackOptions = std::vector<Tradeoff>;

std::vector<KnapsackOptions> Tabulate(const Problem& problem, const Row& value, const Row& load) {
  std::vector<KnapsackOptions> variables;
  variables.reserve(problem.levels.size());
  for (const auto& levels : problem.levels) variables.emplace_back(levels.size());
  for (const auto& [variable, costs] : value.unary) {
    for (size_t o = 0; o < costs.size(); ++o) variables[variable][o].value += costs[o];
  }
  for (const auto& [variable, costs] : load.unary) {
    for (size_t o = 0; o < costs.size(); ++o) variables[variable][o].load += costs[o];
  }
  return variables;
}

// A move between neighbours on a variable's lower convex hull.
struct Upgrade {
  double gain_per_load;
  int variable, from, to;
};

void AddHull(const KnapsackOptions& options, int variable, int from,
             std::vector<Upgrade>& upgrades) {
  for (double steepest = INFINITY;; from = upgrades.back().to) {
    Upgrade best{0, variable, from, from};
    for (int to = 0; to < std::ssize(options); ++to) {
      const double load = options[to].load - options[from].load;
      const double gain = options[from].value - options[to].value;
      if (load > 0 && gain > best.gain_per_load * load) best = {gain / load, variable, from, to};
    }
    if (best.to == from) return;
    steepest = best.gain_per_load = std::min(best.gain_per_load, steepest);
    upgrades.push_back(best);
  }
}

// The lightest choice, and every upgrade from it, the best value for its load first.
std::pair<Choice, std::vector<Upgrade>> RankUpgrades(
    const std::vector<KnapsackOptions>& variables) {
  Choice choice;
  std::vector<Upgrade> upgrades;
  for (int t = 0; const KnapsackOptions& options : variables) {
    // From the back, so that a variable for which nothing matters stays at its highest.
    const auto lightest =
        std::ranges::min_element(options.rbegin(), options.rend(), {},
                                 [](const Tradeoff& o) { return std::pair(o.load, o.value); });
    choice.push_back(static_cast<int>(options.rend() - lightest) - 1);
    AddHull(options, t++, choice.back(), upgrades);
  }
  std::ranges::stable_sort(upgrades, std::greater{}, &Upgrade::gain_per_load);
  return {choice, upgrades};
}

struct Relaxed {
  Choice base;    // The relaxation's answer, rounded down.
  Choice filled;  // That, with the room left over used greedily.
  double price = 0;
};

Relaxed Relax(const std::vector<KnapsackOptions>& variables, double room) {
  const auto [lightest, upgrades] = RankUpgrades(variables);
  for (size_t t = 0; t < variables.size(); ++t) room -= variables[t][lightest[t]].load;
  Relaxed relaxed{.filled = lightest};
  for (const auto& [gain_per_load, variable, from, to] : upgrades) {
    const double load = variables[variable][to].load - variables[variable][from].load;
    if (load <= room && relaxed.filled[variable] == from) {
      relaxed.filled[variable] = to;
      room -= load;
    } else if (relaxed.base.empty()) {
      relaxed.base = relaxed.filled;
      relaxed.price = gain_per_load;
    }
  }
  if (relaxed.base.empty()) relaxed.base = relaxed.filled;
  return relaxed;
}

// A departure from the base. Following `before` gives the others of the same solution.
struct Change {
  int before, variable, option;
};

// A whole solution, relative to the base.
struct State {
  double load = 0;
  double value = 0;
  int change = kNone;
};

class CoreSearch {
 public:
  CoreSearch(const std::vector<KnapsackOptions>& variables, double room)
      : variables_(variables), relaxed_(Relax(variables, room)), slack_(room) {
    for (int t = 0; t < std::ssize(variables); ++t) {
      slack_ -= variables[t][relaxed_.base[t]].load;
      best_.value += Departure(t, relaxed_.filled[t]).value;
      double cheapest = INFINITY;
      for (int o = 0; o < std::ssize(variables[t]); ++o) {
        if (o != relaxed_.base[t]) cheapest = std::min(cheapest, Reduced(Departure(t, o)));
      }
      order_.emplace_back(cheapest, t);
    }
    std::ranges::sort(order_);
  }

  // Returns by how much the answer may exceed the optimum.
  double Run(Choice& answer) {
    size_t work = 0;
    for (size_t i = 0; i < order_.size() && !states_.empty() && work < kMostStates; ++i) {
      const auto [cheapest, variable] = order_[i];
      std::erase_if(states_, [&](const State& s) { return Reduced(s) + cheapest >= Gap(); });
      Extend(variable);
      work += states_.size();
    }
    answer = best_.change == kNone ? relaxed_.filled : relaxed_.base;
    for (int c = best_.change; c != kNone; c = changes_[c].before)
      answer[changes_[c].variable] = changes_[c].option;
    return work < kMostStates ? 0 : Gap();
  }

 private:
  [[nodiscard]] State Departure(int variable, int option) const {
    const Tradeoff& from = variables_[variable][relaxed_.base[variable]];
    const Tradeoff& to = variables_[variable][option];
    return {to.load - from.load, to.value - from.value};
  }
  [[nodiscard]] double Reduced(const State& s) const { return s.value + relaxed_.price * s.load; }
  [[nodiscard]] double Gap() const { return best_.value + relaxed_.price * slack_; }

  // Tries each option of one more variable, and keeps the states that no lighter one beats.
  void Extend(int variable) {
    const size_t count = states_.size();
    const std::vector<State> before = states_;
    for (int option = 0; count > 0 && option < std::ssize(variables_[variable]); ++option) {
      if (option == relaxed_.base[variable]) continue;
      const State step = Departure(variable, option);
      const auto sorted = std::ssize(states_);
      for (const State& state : before) {
        const State next{state.load + step.load, state.value + step.value,
                         static_cast<int>(changes_.size())};
        if (Reduced(next) >= Gap()) continue;
        changes_.push_back({state.change, variable, option});
        states_.push_back(next);
        if (next.load <= slack_ && next.value < best_.value) best_ = next;
      }
      std::ranges::inplace_merge(states_, states_.begin() + sorted, {},
                                 [](const State& s) { return std::pair(s.load, s.value); });
    }
    std::vector<State> front;
    for (const State& state : states_) {
      if (front.empty() || state.value < front.back().value) front.push_back(state);
    }
    states_ = std::move(front);
  }

  const std::vector<KnapsackOptions>& variables_;
  Relaxed relaxed_;
  double slack_;
  std::vector<std::pair<double, int>> order_;
  std::vector<State> states_ = {State{}};
  std::vector<Change> changes_;
  State best_;  // Without a change, it stands for the greedy solution.
};

}  // namespace

std::optional<Found> SearchKnapsack(const Problem& problem, const Row& objective,
                                    const CappedRow& limit) {
  const std::vector<KnapsackOptions> variables = Tabulate(problem, objective, limit.row);
  Found found;
  const double excess = CoreSearch(variables, limit.cap - limit.row.fixed).Run(found.choice);
  if (excess > 0) found.gap = excess / objective.Value(found.choice);
  return found;
}

std::vector<Tradeoff> LowerHull(const Problem& problem, const Row& value, const Row& load) {
  const std::vector<KnapsackOptions> variables = Tabulate(problem, value, load);
  const auto [lightest, upgrades] = RankUpgrades(variables);
  std::vector<Tradeoff> corners = {{load.Value(lightest), value.Value(lightest)}};
  for (const auto& [gain_per_load, t, from, to] : upgrades) {
    corners.push_back({corners.back().load + variables[t][to].load - variables[t][from].load,
                       corners.back().value + variables[t][to].value - variables[t][from].value});
  }
  return corners;
}

}  // namespace discrete
