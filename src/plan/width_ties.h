// On some chips only certain operators can change the width. Each of the others ties its inputs,
// weights and outputs to one width, though each keeps a scale of its own.
#pragma once

#include "src/plan/allocation_problem.h"
#include "src/targets/target.h"

namespace quantplan {

struct WidthTie {
  std::vector<TensorId> tensors;  // At least two.
  std::string place;              // The operators that tie them, as "the Gemm head".
};

// No tensor is in two of them.
std::vector<WidthTie> WidthTies(const Structure& structure, const Target& target);

// Forbids the choices that give the tensors different widths.
void AddTie(const WidthTie& tie, AllocationProblem& problem);

}  // namespace quantplan
