// The second half of turning formulas into a signomial program (Boyd et al. 2007, section 5). Each
// atom in a term is replaced by a helper variable that bounds it from the safe side: from above if
// the term's row grows with the atom, and from below if it falls.
//
//   sqrt(x + y) <= 3  becomes  t^0.5 <= 3,  x + y <= t
//   z <= min(x, y)    becomes  z <= t,      t <= x,  t <= y
//   1 / (x + y) <= 2  becomes  1 / t <= 2,  t <= x + y, which is signomial
//
// A point that meets the new rows meets the old, and an old point meets the new rows with each
// helper at its atom's value. So the two programs have the same optimum.
#pragma once

#include <vector>

#include "solver/internal/atoms.h"

namespace gp::internal {

struct Reduction {
  // The model's variables and rows keep their numbers, and the helpers' come after them.
  SignomialProgram program;
  Vector log_start;  // Empty if the model has no start.

  std::vector<Atom> atoms;
  Vector exponents;  // As in AtomForm.
  struct HelperRow {
    int atom = 0;
    int argument = 0;  // As in Atom::Part.
    // The row bounds a helper by a part, keeps a sum positive, or keeps a helper off zero.
    enum Role { kBound, kDomain, kFloor } role = kBound;
    int owner = 0;  // The model's row that first needed it.
  };
  std::vector<HelperRow> helper_rows;
};

// `rows` are all of the model's, with the constants put in. Throws InputError where a maximum or a
// minimum is a choice between cases.
[[nodiscard]] Reduction Reduce(const IndexedModel& model, std::vector<SignomialRow> rows);

}  // namespace gp::internal
