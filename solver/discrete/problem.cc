#include "solver/discrete/problem.h"

#include <algorithm>

namespace discrete {

double Row::Value(const Choice& choice) const {
  double sum = fixed;
  for (const auto& [variable, costs] : unary) sum += costs[choice[variable]];
  for (const auto& [first, second, columns, costs] : pairwise)
    sum += costs[choice[first] * columns + choice[second]];
  return sum;
}

double Problem::Value(Resource resource, const Choice& choice) const {
  double largest = 0;
  for (const Row& row : rows.at(resource)) largest = std::max(largest, row.Value(choice));
  return largest;
}

Choice Problem::Highest() const {
  Choice choice;
  for (const auto& own : levels) choice.push_back(static_cast<int>(own.size()) - 1);
  return choice;
}

}  // namespace discrete
