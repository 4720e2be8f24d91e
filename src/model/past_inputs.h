// A decoder takes the keys and values of earlier steps as inputs, and appends this step's to them.
#pragma once

#include "src/model/model.h"

namespace quantplan {

// Sets the `empty_shape` of each such input whose length is not fixed. One with open sizes besides
// its length and its batch gets none.
void MarkPastInputs(Model& model);

// The tensor that this one copies or casts, or else itself.
std::string BeforeCasts(const Model& model, const std::string& tensor);

}  // namespace quantplan
