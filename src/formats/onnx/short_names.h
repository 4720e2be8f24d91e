// A tensor's name is spelt out wherever it is read, so long ones can be a fifth of a small file.
#pragma once

#include "src/model/model.h"

namespace quantplan {

// Gives the tensors that `source` lacks names of a few characters, and the new nodes none.
// Constants keep theirs, which say whose integers and scales they are.
void ShortenNewNames(const Model& source, Model& model);

}  // namespace quantplan
