#include "src/plan/width_ties.h"

#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>
#include <format>
#include <ranges>

#include "solver/discrete/search.h"

namespace quantplan {
namespace {

// Numbers everything that has a width on the chip: the weights, the grids, and then the activations
// that only the simulation keeps in float. Those pass a tie on from one step to the next.
class Holders {
 public:
  explicit Holders(const Structure& structure)
      : structure_(structure), count_(structure.weights.size() + structure.grids.size()) {
    for (const Activation& activation : structure.activations) {
      if (activation.grid != kNone) {
        of_tensor_[activation.name] = Of({TensorId::kGrid, activation.grid});
      } else if (activation.is_float) {
        of_tensor_[activation.name] = count_++;
      }
    }
    for (size_t w = 0; w < structure.weights.size(); ++w) {
      for (const std::string& reader : structure.weights[w].readers) read_by_[reader].push_back(w);
    }
  }

  [[nodiscard]] size_t count() const { return count_; }

  [[nodiscard]] size_t Of(TensorId id) const {
    return id.is_weight() ? id.index : structure_.weights.size() + id.index;
  }

  [[nodiscard]] std::vector<size_t> Of(const Step& step) const {
    std::vector<size_t> holders;
    if (step.layer != kNone) {
      holders.push_back(structure_.layers[step.layer].weight);
    } else if (read_by_.contains(step.nodes[0])) {
      holders = read_by_.at(step.nodes[0]);
    }
    for (const Names* tensors : {&step.inputs, &step.outputs}) {
      for (const std::string& tensor : *tensors) {
        if (of_tensor_.contains(tensor)) holders.push_back(of_tensor_.at(tensor));
      }
    }
    return holders;
  }

 private:
  const Structure& structure_;
  size_t count_;
  std::map<std::string, size_t> of_tensor_;
  std::map<std::string, std::vector<size_t>> read_by_;
};

}  // namespace

std::vector<WidthTie> WidthTies(const Structure& structure, const Target& target) {
  if (target.changes_width.empty()) return {};
  const Holders holders(structure);
  boost::disjoint_sets_with_storage<> sets(holders.count());
  std::vector<std::pair<const Step*, size_t>> tying;  // Each with one of its holders.
  for (const Step& step : structure.steps) {
    if (std::ranges::count(target.changes_width, step.ops[0]) > 0) continue;
    const std::vector<size_t> own = holders.Of(step);
    for (const size_t holder : own) sets.union_set(own[0], holder);
    // A step within one grid, such as a Reshape, explains nothing.
    if (std::ranges::count(own, own.empty() ? 0 : own[0]) < std::ssize(own))
      tying.emplace_back(&step, own[0]);
  }

  std::map<size_t, WidthTie> by_set;
  const auto add = [&](TensorId id) {
    by_set[sets.find_set(holders.Of(id))].tensors.push_back(id);
  };
  for (int w = 0; w < std::ssize(structure.weights); ++w) add({TensorId::kWeight, w});
  for (int g = 0; g < std::ssize(structure.grids); ++g) add({TensorId::kGrid, g});
  for (const auto& [step, holder] : tying) {
    constexpr std::string_view kMore = " or the operators beside it";
    std::string& place = by_set[sets.find_set(holder)].place;
    if (place.empty()) {
      place = std::format("the {} {}", step->ops[0], step->nodes[0]);
    } else if (!place.ends_with(kMore)) {
      place += kMore;
    }
  }

  std::vector<WidthTie> ties;
  for (WidthTie& tie : by_set | std::views::values) {
    if (tie.tensors.size() > 1) ties.push_back(std::move(tie));
  }
  return ties;
}

// For each two neighbours in the list and each width, the first may not have that width while the
// second has another.
void AddTie(const WidthTie& tie, AllocationProblem& problem) {
  for (size_t i = 1; i < tie.tensors.size(); ++i) {
    const TensorId first = tie.tensors[i - 1], second = tie.tensors[i];
    for (const NumberFormat& option : problem.options[problem.PositionOf(first)]) {
      Row row;
      problem.Charge(row, first, [&](const NumberFormat& f) { return f.bits == option.bits; });
      problem.Charge(row, second, [&](const NumberFormat& f) { return f.bits != option.bits; });
      if (discrete::Bounds(row).second > 1) problem.pairings.push_back(std::move(row));
    }
  }
}

}  // namespace quantplan
