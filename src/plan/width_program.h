// The geometric program for a plan's widths and ranges, as the planner solved it, with what each of
// its parts stands for.
#pragma once

#include <optional>

#include "solver/discrete/problem.h"
#include "src/base/monomials.h"
#include "src/passes/structure.h"

namespace quantplan {

// Names a variable or a row by its role, and by the tensor or layer that it belongs to, if any.
struct ProgramLabel {
  std::string_view role;
  std::optional<TensorId> tensor;
  int layer = kNone;
};

struct WidthProgram {
  // A row that a limit sets. Its larger side grows by `rate` percent when the cap grows by 1%.
  struct Cap {
    discrete::Resource resource;
    double cap = 0;
    size_t row = 0;
    double rate = 1;
    bool is_linear = false;  // Whether it is a sum of bits, which the row holds as a power of two.
  };

  gp::Program program;
  std::vector<ProgramLabel> variables;
  std::vector<ProgramLabel> rows;  // One for each inequality.
  std::vector<Cap> caps;

  discrete::Resource objective;
  // If set, the objective is a size, and the program's cost is 2^(size / unit).
  double unit = 0;
  bool is_local = false;  // Whether it is the last of a series, for products of widths.

  // The optimum.
  double log_cost = 0;
  std::vector<double> log_x;
};

}  // namespace quantplan
