// What each operator means for quantization.
#pragma once

#include "src/model/model.h"

namespace quantplan {

enum class Role {
  kFloat,    // Has no integer form here.
  kView,     // Gives its input another shape, in the same memory and on the same grid.
  kMove,     // Selects or moves values, so that they stay on its input's grid.
  kClamp,    // Runs on integers, and is free when it follows another such operator.
  kInteger,  // Runs on integers, onto a grid of its own.
};

enum class SignRule {
  kSigned,
  kUnsigned,
  kFirstParent,  // Unsigned if its first input is.
  kAllParents,   // Unsigned if every input is.
};

// Layers are not in this table: they are found by their weights.
Role RoleOf(const Node& node, const Model& model);
SignRule SignRuleOf(const Node& node, const Model& model);

}  // namespace quantplan
