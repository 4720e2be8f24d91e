// Bounds on the tensors that a plan leaves in float, which no measurement covers.
#pragma once

#include <map>
#include <string>

#include "src/model/model.h"

namespace quantplan {

struct ValueBounds {
  float low = 0;
  float high = 0;
};

// Adds to `known` what interval arithmetic gives for the results of the model's nodes. These bounds
// hold for any input, and so can be much wider than the values. A tensor that cannot be bounded
// stays out.
void PropagateBounds(const Model& model, std::map<std::string, ValueBounds>& known);

}  // namespace quantplan
