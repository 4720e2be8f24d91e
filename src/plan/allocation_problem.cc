#include "src/plan/allocation_problem.h"

#include <algorithm>

namespace quantplan {

void AllocationProblem::Add(TensorId id, const std::vector<NumberFormat>& formats) {
  tensors.push_back(id);
  options.push_back(formats);
  levels.emplace_back();
  for (const NumberFormat& format : formats) levels.back().push_back(format.bits);
}

AllocationProblem AllocationProblem::Fixed(const Allocation& allocation) {
  AllocationProblem problem;
  for (const auto& [id, format] : allocation) problem.Add(id, {format});
  return problem;
}

int AllocationProblem::PositionOf(TensorId id) const {
  return static_cast<int>(std::ranges::lower_bound(tensors, id) - tensors.begin());
}

void AllocationProblem::Charge(Row& row, TensorId id,
                               const std::function<double(const NumberFormat&)>& cost) const {
  const int tensor = PositionOf(id);
  if (options[tensor].size() == 1) {
    row.fixed += cost(options[tensor][0]);
    return;
  }
  Row::Unary& entry = row.unary.emplace_back(tensor);
  for (const NumberFormat& format : options[tensor]) entry.costs.push_back(cost(format));
}

void AllocationProblem::Charge(
    Row& row, TensorId first, TensorId second,
    const std::function<double(const NumberFormat&, const NumberFormat&)>& cost) const {
  Row::Pairwise& pair = row.pairwise.emplace_back(PositionOf(first), PositionOf(second));
  pair.columns = static_cast<int>(options[pair.second].size());
  for (const NumberFormat& a : options[pair.first]) {
    for (const NumberFormat& b : options[pair.second]) pair.costs.push_back(cost(a, b));
  }
}

Allocation AllocationProblem::AllocationOf(const Choice& choice) const {
  Allocation allocation;
  for (size_t t = 0; t < tensors.size(); ++t) allocation[tensors[t]] = options[t][choice[t]];
  return allocation;
}

}  // namespace quantplan
