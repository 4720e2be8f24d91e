// A program as flat arrays, which is how it comes from NumPy.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "solver/model.h"
#include "solver/program.h"

namespace gp::python {

// Sum 0 is the objective, and each later one is a constraint. The functions below throw
// std::out_of_range if the arrays do not agree with each other.
struct TermArrays {
  int columns = 0;
  // For each sum, the number of its terms and whether it is an equality.
  std::vector<std::int64_t> sizes;
  std::vector<bool> is_equality;
  // For each term.
  std::vector<double> coefficients;
  std::vector<std::vector<Power>> powers;
};

// The coefficients are logarithms, and each constraint compares its sum with 1.
[[nodiscard]] Program ToProgram(const TermArrays& arrays);

// The coefficients have any sign, and each constraint compares its sum with 0. Each symbol is
// named by the number of its column, and each constraint by its own number, from 0.
[[nodiscard]] Model ToModel(const TermArrays& arrays, const std::map<int, double>& constants,
                            const std::map<int, double>& start);

}  // namespace gp::python
