#pragma once

#include "src/model/node.h"

namespace quantplan {

// Something that computes a model. Accuracy is measured through this alone, so that a target can
// bring its own arithmetic. Several threads may run it at once.
class Executor {
 public:
  virtual ~Executor() = default;

  // Every output. `feed` may hold more than the inputs.
  [[nodiscard]] virtual Tensors Run(const Tensors& feed) const = 0;
};

}  // namespace quantplan
