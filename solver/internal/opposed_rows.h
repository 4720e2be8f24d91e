// p <= q and q <= p say that p = q, but as inequalities they leave the program no interior. Each
// local GP then holds little more than its own centre, and the descent crawls. So they are found,
// and solved as the equality that they are.
#pragma once

#include <vector>

#include "solver/internal/signomial_summary.h"

namespace gp::internal {

class OpposedRows {
 public:
  // Finds the inequalities that are one another's reverse, whatever the order of their terms and
  // whatever monomial they were multiplied by. `program` must outlive this object.
  explicit OpposedRows(const SignomialProgram& program);

  [[nodiscard]] bool empty() const { return pairs_.empty(); }
  // The program with the first row of each pair as an equality, and the others empty.
  [[nodiscard]] SignomialProgram Joined() const;
  // Hands each equality's dual and conflict to the inequality that presses.
  void Separate(SignomialSummary& summary) const;

 private:
  struct Pair {
    int forward;
    int backward;
  };

  const SignomialProgram& program_;
  std::vector<Pair> pairs_;
  std::vector<int> repeats_;  // Further copies of those rows.
};

}  // namespace gp::internal
