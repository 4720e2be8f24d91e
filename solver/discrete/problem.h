// Each variable takes one of a few options. Every option, and every pair of them, has a cost in
// each of some named resources.
#pragma once

#include <map>
#include <string_view>
#include <vector>

namespace discrete {

// The name of something that a choice uses up, and that can be limited or minimised.
using Resource = std::string_view;
using Amounts = std::map<Resource, double>;

// For each variable, the index of an option.
using Choice = std::vector<int>;

// A sum of costs.
struct Row {
  struct Unary {
    int variable;
    std::vector<double> costs;  // One for each option.
  };
  struct Pairwise {
    int first, second;
    int columns;                // The options of the second variable.
    std::vector<double> costs;  // For each option of the first, one for each of the second.
  };

  double fixed = 0;
  std::vector<Unary> unary;
  std::vector<Pairwise> pairwise;

  [[nodiscard]] double Value(const Choice& choice) const;
};

struct Problem {
  // For each variable, a number for each option, ascending, such as its rank or size. It serves for
  // first guesses and to break ties, in favour of the higher.
  std::vector<std::vector<int>> levels;
  // A resource comes to the largest of its rows. If it has several, none has pairwise costs.
  std::map<Resource, std::vector<Row>> rows;
  // The one resource whose costs need not be whole numbers. It has one row.
  Resource loss;
  // Each counts two options that may not go together, and must come to at most 1.
  std::vector<Row> pairings;

  [[nodiscard]] double Value(Resource resource, const Choice& choice) const;
  [[nodiscard]] Choice Lowest() const { return Choice(levels.size()); }
  [[nodiscard]] Choice Highest() const;
};

}  // namespace discrete
