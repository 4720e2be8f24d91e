// Local limits and pairwise costs each tie a few neighbouring variables together. Eliminating
// one variable at a time (Dechter 1999) minimises any weighted sum of rows under those ties
// exactly.
#pragma once

#include <optional>
#include <span>

#include "solver/discrete/search.h"

namespace discrete {

// One variable's options, for each choice of its parents: the neighbours that are eliminated later.
// An entry is one such choice together with one option.
struct Bucket {
  int variable = 0;
  int options = 0;
  std::vector<int> parents;
  std::vector<double> barred;  // For each entry: infinite if it breaks a tie, else zero.
  std::vector<double> loads;   // For each entry, what it adds to each of the summed rows.
  // Earlier buckets, each with its choice of parents in every entry of this one.
  std::vector<std::pair<int, std::vector<int>>> children;

  // Set by Minimize: by how much each entry raises the least sum, and that sum for each choice of
  // parents.
  std::vector<double> regrets;
  std::vector<double> least;
};

class Buckets {
 public:
  // Nothing if the ties are so entangled that the buckets would be too large.
  static std::optional<Buckets> Make(const Problem& problem, const std::vector<Row>& summed,
                                     const std::vector<CappedRow>& ties);

  // The choice with the least sum(prices[r] * summed[r]). Nothing if no choice keeps the ties.
  std::optional<Choice> Minimize(const std::vector<double>& prices);

  // In the order of elimination. Choices are made in the reverse order.
  [[nodiscard]] const std::vector<Bucket>& all() const { return buckets_; }
  // The entry of a bucket's first option, once its parents are chosen.
  [[nodiscard]] size_t FirstEntry(const Bucket& bucket, const Choice& choice) const {
    size_t index = 0;
    for (const int parent : bucket.parents)
      index = index * problem_->levels[parent].size() + choice[parent];
    return index * bucket.options;
  }

 private:
  explicit Buckets(const Problem& problem) : problem_(&problem) {}
  void Fill(Bucket& bucket, const std::vector<Row>& summed, std::span<const CappedRow* const> ties,
            Choice& choice) const;

  const Problem* problem_;
  std::vector<Bucket> buckets_;
};

}  // namespace discrete
