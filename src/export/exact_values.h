#pragma once

#include "src/store/stored_plan.h"

namespace quantplan {

// One run of a microcontroller's plan, in its runtime's own arithmetic.
struct ExactRun {
  struct Held {
    std::string name;
    Tensor values;  // In the file's type and layout.
  };

  Tensors activations;          // As real numbers, with the simulation's names and layouts.
  std::map<int, Held> tensors;  // Every input and computed tensor of the file, by its index there.
};

ExactRun RunExactly(const StoredPlan& stored, const Tensors& feed);

}  // namespace quantplan
