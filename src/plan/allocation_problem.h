// Which formats each tensor may take, and what each choice costs in each resource. The exact search
// sees it as variables and numbers alone.
#pragma once

#include <functional>

#include "solver/discrete/problem.h"
#include "src/quantize/number_format.h"

namespace quantplan {

using discrete::Amounts, discrete::Choice, discrete::Resource, discrete::Row;

// The other resources are the sizes of cost_model.h.
inline constexpr Resource kError = "error";
inline constexpr Resource kPromotions = "promotions";  // Tensors above their default formats.

struct AllocationProblem : discrete::Problem {
  std::vector<TensorId> tensors;                   // Ascending. Each is a variable.
  std::vector<std::vector<NumberFormat>> options;  // For each of those, ascending.

  double converter_error = 0;  // A part of every choice's error.

  AllocationProblem() { loss = kError; }

  // The problem in which each tensor has just the one option, and no rows yet.
  static AllocationProblem Fixed(const Allocation& allocation);

  void Add(TensorId id, const std::vector<NumberFormat>& formats);
  [[nodiscard]] int PositionOf(TensorId id) const;

  // These add to a row what one tensor, or two together, cost in each of their formats.
  void Charge(Row& row, TensorId id, const std::function<double(const NumberFormat&)>& cost) const;
  void Charge(Row& row, TensorId first, TensorId second,
              const std::function<double(const NumberFormat&, const NumberFormat&)>& cost) const;

  [[nodiscard]] Allocation AllocationOf(const Choice& choice) const;
};

}  // namespace quantplan
