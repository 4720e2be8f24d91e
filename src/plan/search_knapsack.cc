// Minimises sum(value) analyzed to sum(load) <= room, with one option for each tensor.
//
// At the price p of the linear relaxation, an option's reduced cost is value + p load, less the
// least of that over its tensor. Any solution costs at least the relaxation's bound plus its
// reduced costs, so only options whose reduced cost is below the gap to the best known solution can
// improve on it. Dynamic programming over those few, cheapest first, closes the gap (Pisinger
// 1995).
#include <algorithm>
#include <cmath>

#include "src/plan/search.h"

namespace quantplan {
namespace {

constexpr size_t kMostStates = 20'000'000;  // Over the whole search: about a second.

struct KnapsackOption {
  double load = 0;
  double value = 0;
};
using KnapsackOptions = std::vector<KnapsackOption>;

// A move between neighbours on a tensor's lower convex hull.
struct Upgrade {
  double gain_per_load;
  int tensor, from, to;
};

void AddHull(const KnapsackOptions& options, int tensor, int from, std::vector<Upgrade>& upgrades) {
  for (double steepest = INFINITY;; from = upgrades.back().to) {
    Upgrade best{0, tensor, from, from};
    for (int to = 0; to < std::ssize(options); ++to) {
      const double load = options[to].load - options[from].load;
      const double gain = options[from].value - options[to].value;
      if (load > 0 && gain > best.gain_per_load * load) best = {gain / load, tensor, from, to};
    }
    if (best.to == from) return;
    steepest = best.gain_per_load = std::min(best.gain_per_load, steepest);
    upgrades.push_back(best);
  }
}

struct Relaxed {
  Choice base;    // The relaxation's answer, rounded down.
  Choice filled;  // That, with the room left over used greedily.
  double price = 0;
};

Relaxed Relax(const std::vector<KnapsackOptions>& tensors, double room) {
  Relaxed relaxed;
  std::vector<Upgrade> upgrades;
  for (int t = 0; const KnapsackOptions& options : tensors) {
    // From the back, so that a tensor for which nothing matters stays wide.
    const auto lightest = std::ranges::min_element(
        options.rbegin(), options.rend(), {},
        [](const KnapsackOption& o) { return std::pair(o.load, o.value); });
    relaxed.filled.push_back(static_cast<int>(options.rend() - lightest) - 1);
    room -= lightest->load;
    AddHull(options, t++, relaxed.filled.back(), upgrades);
  }
  std::ranges::stable_sort(upgrades, std::greater{}, &Upgrade::gain_per_load);
  for (const auto& [gain_per_load, tensor, from, to] : upgrades) {
    const double load = tensors[tensor][to].load - tensors[tensor][from].load;
    if (load <= room && relaxed.filled[tensor] == from) {
      relaxed.filled[tensor] = to;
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
  int before, tensor, option;
};

// A whole solution, relative to the base.
struct State {
  double load = 0;
  double value = 0;
  int change = kNone;
};

class CoreSearch {
 public:
  CoreSearch(const std::vector<KnapsackOptions>& tensors, double room)
      : tensors_(tensors), relaxed_(Relax(tensors, room)), slack_(room) {
    for (int t = 0; t < std::ssize(tensors); ++t) {
      slack_ -= tensors[t][relaxed_.base[t]].load;
      best_.value += Departure(t, relaxed_.filled[t]).value;
      double cheapest = INFINITY;
      for (int o = 0; o < std::ssize(tensors[t]); ++o) {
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
      const auto [cheapest, tensor] = order_[i];
      std::erase_if(states_, [&](const State& s) { return Reduced(s) + cheapest >= Gap(); });
      Extend(tensor);
      work += states_.size();
    }
    answer = best_.change == kNone ? relaxed_.filled : relaxed_.base;
    for (int c = best_.change; c != kNone; c = changes_[c].before)
      answer[changes_[c].tensor] = changes_[c].option;
    return work < kMostStates ? 0 : Gap();
  }

 private:
  [[nodiscard]] State Departure(int tensor, int option) const {
    const KnapsackOption& from = tensors_[tensor][relaxed_.base[tensor]];
    const KnapsackOption& to = tensors_[tensor][option];
    return {to.load - from.load, to.value - from.value};
  }
  [[nodiscard]] double Reduced(const State& s) const { return s.value + relaxed_.price * s.load; }
  [[nodiscard]] double Gap() const { return best_.value + relaxed_.price * slack_; }

  // Tries each option of one more tensor, and keeps the states that no lighter one beats.
  void Extend(int tensor) {
    const size_t count = states_.size();
    const std::vector<State> before = states_;
    for (int option = 0; count > 0 && option < std::ssize(tensors_[tensor]); ++option) {
      if (option == relaxed_.base[tensor]) continue;
      const State step = Departure(tensor, option);
      const auto sorted = std::ssize(states_);
      for (const State& state : before) {
        const State next{state.load + step.load, state.value + step.value,
                         static_cast<int>(changes_.size())};
        if (Reduced(next) >= Gap()) continue;
        changes_.push_back({state.change, tensor, option});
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

  const std::vector<KnapsackOptions>& tensors_;
  Relaxed relaxed_;
  double slack_;
  std::vector<std::pair<double, int>> order_;
  std::vector<State> states_ = {State{}};
  std::vector<Change> changes_;
  State best_;  // Without a change, it stands for the greedy solution.
};

}  // namespace

std::optional<Found> SearchKnapsack(const AllocationProblem& problem, const Row& objective,
                                    const CappedRow& limit) {
  std::vector<KnapsackOptions> tensors;
  tensors.reserve(problem.bits.size());
  for (const auto& widths : problem.bits) tensors.emplace_back(widths.size());
  for (const auto& [tensor, costs] : objective.entries) {
    for (size_t o = 0; o < costs.size(); ++o) tensors[tensor][o].value += costs[o];
  }
  for (const auto& [tensor, costs] : limit.row.entries) {
    for (size_t o = 0; o < costs.size(); ++o) tensors[tensor][o].load += costs[o];
  }
  Found found;
  const double excess = CoreSearch(tensors, limit.cap - limit.row.fixed).Run(found.choice);
  if (excess > 0) found.gap = excess / problem.Value(objective, found.choice);
  return found;
}

}  // namespace quantplan
