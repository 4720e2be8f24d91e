#pragma once

#include <optional>
#include <vector>

#include "solver/internal/signomial_program.h"

namespace gp::internal {

// The values that an integer variable may still take.
struct IntegerRange {
  double lower = 1, upper = INFINITY;

  [[nodiscard]] bool IsFixed() const { return lower == upper; }
};

// The program with a row for each end of each range. A variable with one value is put into the
// terms instead, and a row that is left without variables is emptied. Nothing if such a row fails.
[[nodiscard]] std::optional<SignomialProgram> Restrict(SignomialProgram program,
                                                       const std::vector<int>& integers,
                                                       const std::vector<IntegerRange>& ranges,
                                                       double tolerance);

}  // namespace gp::internal
