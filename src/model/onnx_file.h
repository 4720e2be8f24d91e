#pragma once

#include <string>
#include <string_view>

#include "src/model/model.h"

namespace quantplan {

// Reads a serialized model and raises it to kLeastOpset. Constant nodes become constants, and each
// node gets a name of its own. Throws InputError.
Model ReadOnnx(std::string_view bytes);

std::string WriteOnnx(const Model& model);

}  // namespace quantplan
