// Finds an order of the steps with a low peak of live memory, by dynamic programming over the sets
// of steps already run: two orders of one set leave the same tensors live, so only the one with the
// lower peak matters. The search is exact while few sets have the same size, and a beam beyond
// that.
#include <algorithm>
#include <tuple>

#include "src/passes/analyze.h"

namespace quantplan {
namespace {

constexpr size_t kMostExpansions = 1 << 17;  // Shared among all the levels.

struct Dependencies {
  std::vector<std::set<int>> before, after;  // Steps, by step.
  std::vector<std::set<int>> touched;        // Buffers that a step reads or writes.
  std::vector<int64_t> written;              // Bytes, by step.
  std::vector<std::vector<int>> users;       // Steps, by buffer.
  std::vector<int64_t> released;             // Bytes, by buffer: none for an output.
  int64_t input_bytes = 0;
};

Dependencies FindDependencies(const Model& model, const Structure& structure) {
  const std::map<std::string, int> index = IndexActivations(structure);
  const size_t steps = structure.steps.size();
  Dependencies d;
  d.before.resize(steps), d.after.resize(steps), d.touched.resize(steps), d.written.resize(steps);
  d.users.resize(index.size());
  for (const Activation& a : structure.activations) {
    d.released.push_back(a.view_of != kNone ? 0
                                            : a.elements * (a.grid != kNone ? 8 : a.type_bits) / 8);
  }
  const auto buffer = [&](const std::string& tensor) {
    const int owner = structure.activations[index.at(tensor)].view_of;
    return owner == kNone ? index.at(tensor) : owner;
  };
  std::map<std::string, int> writer;
  for (int s = 0; const Step& step : structure.steps) {
    for (const std::string& input : step.inputs) {
      d.touched[s].insert(buffer(input));
      if (!writer.contains(input)) continue;
      d.before[s].insert(writer[input]);
      d.after[writer[input]].insert(s);
    }
    for (const std::string& output : step.outputs) {
      writer[output] = s;
      d.touched[s].insert(buffer(output));
      d.written[s] += d.released[index.at(output)];
    }
    for (const int touched : d.touched[s]) d.users[touched].push_back(s);
    ++s;
  }
  for (const Port& input : model.inputs) d.input_bytes += d.released[index.at(input.name)];
  for (const Port& output : model.outputs) {
    if (index.contains(output.name)) d.released[buffer(output.name)] = 0;
  }
  return d;
}

struct PartialOrder {
  std::vector<bool> done;
  std::set<int> ready;
  int64_t live = 0;
  int64_t peak = 0;
  int parent = kNone;  // In the level before.
  int step = kNone;
};

PartialOrder Advance(PartialOrder state, int step, const Dependencies& d) {
  const auto is_done = [&](int s) { return state.done[s]; };
  state.done[step] = true;
  state.step = step;
  state.live += d.written[step];
  state.peak = std::max(state.peak, state.live);
  for (const int buffer : d.touched[step]) {
    if (std::ranges::all_of(d.users[buffer], is_done)) state.live -= d.released[buffer];
  }
  state.ready.erase(step);
  for (const int next : d.after[step]) {
    if (std::ranges::all_of(d.before[next], is_done)) state.ready.insert(next);
  }
  return state;
}

std::vector<PartialOrder> NextLevel(const std::vector<PartialOrder>& level, size_t expansions,
                                    const Dependencies& d) {
  // The steps that are ready identify the set of those done.
  std::map<std::set<int>, PartialOrder> best;
  for (int parent = 0; parent < std::ssize(level) && expansions > 0; ++parent) {
    for (const int step : level[parent].ready) {
      PartialOrder state = Advance(level[parent], step, d);
      state.parent = parent;
      const auto [entry, is_new] = best.emplace(state.ready, state);
      if (!is_new && state.peak < entry->second.peak) entry->second = std::move(state);
      if (--expansions == 0) break;
    }
  }
  std::vector<PartialOrder> next;
  next.reserve(best.size());
  for (auto& [ready, state] : best) next.push_back(std::move(state));
  std::ranges::stable_sort(next, {},
                           [](const PartialOrder& s) { return std::tie(s.peak, s.live); });
  return next;
}

}  // namespace

void Schedule(const Model& model, Structure& structure) {
  const Dependencies d = FindDependencies(model, structure);
  const int steps = static_cast<int>(structure.steps.size());
  PartialOrder as_given{.done = std::vector<bool>(steps), .live = d.input_bytes};
  for (int s = 0; s < steps; ++s) {
    if (d.before[s].empty()) as_given.ready.insert(s);
  }
  std::vector<PartialOrder> level = {as_given};
  std::vector<std::vector<std::pair<int, int>>> moves(steps);  // Each state's parent and step.
  for (int s = 0; s < steps; ++s) {
    as_given = Advance(std::move(as_given), s, d);
    level = NextLevel(level, std::max<size_t>(16, kMostExpansions / steps), d);
    for (const PartialOrder& state : level) moves[s].emplace_back(state.parent, state.step);
  }
  if (level[0].peak >= as_given.peak) return;

  std::vector<Step> order(steps);
  for (int s = steps - 1, state = 0; s >= 0; state = moves[s--][state].first) {
    order[s] = std::move(structure.steps[moves[s][state].second]);
  }
  structure.steps = std::move(order);
}

}  // namespace quantplan
