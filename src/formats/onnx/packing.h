// Integers of 2 to 7 bits, end to end in the file, in operators that every runtime has.
#pragma once

#include "src/model/model.h"

namespace quantplan {

// Replaces each of these int8 constants by its packed bytes, and by nodes that unpack them when the
// model is loaded. `widths` has each one's bits, by name.
void PackConstants(const std::map<std::string, int>& widths, Model& model);

}  // namespace quantplan
