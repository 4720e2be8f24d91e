// The first half of turning formulas into a signomial program. A formula may be negative or zero,
// and a program's variables may not. So each is rewritten, exactly, in atoms: sums, maxima and
// minima that are positive.
//
//   (-x - y)^-1        becomes  -A^-1,   A = x + y
//   max(x - 5, y - 3)  becomes  A - 5,   A = max(x, y + 2)
//   (x - y)^n, n = 2   becomes  x^2 - 2 x y + y^2
//
// This is done once the constants have values, since their signs decide it.
#pragma once

#include <vector>

#include "solver/internal/indexed_model.h"
#include "solver/internal/term_sum.h"

namespace gp::internal {

struct Atom {
  enum Kind { kSum, kMax, kMin } kind = kSum;
  int compound = 0;  // The formula that it comes from.
  struct Part {
    TermSum sum;
    // The formula's argument that this part is. For abs(a) = max(a, -a), they are 0 and 1.
    int argument = 0;
  };
  std::vector<Part> parts;  // A sum has one.
  // A sum of terms of both signs is positive only if the program holds it so. That is the domain of
  // a root, but for a divisor it leaves out the points where the sum is negative.
  enum Domain { kAlwaysPositive, kRoot, kAssumedPositive } domain = kAlwaysPositive;
};

struct AtomForm {
  // Atom i is the variable that has the number i + the model's count of variables. It uses only the
  // atoms before it.
  std::vector<Atom> atoms;
  // The objective and the constraints. Those without formulas are as they were.
  std::vector<SignomialRow> rows;
  Vector exponents;  // By compound; 1 unless it is a power.
};

// `rows` are all of the model's, with the constants put in. Throws InputError.
[[nodiscard]] AtomForm RewriteInAtoms(const IndexedModel& model, std::vector<SignomialRow> rows);

}  // namespace gp::internal
