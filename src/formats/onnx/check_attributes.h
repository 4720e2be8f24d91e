// The passes index shapes by a node's axes, and compute sizes from its windows. ONNX Runtime does
// not check all of those: it cuts some to 32 bits, and ignores others. So they are checked once, as
// a model is read.
#pragma once

#include "src/model/model.h"

namespace quantplan {

// Throws InputError if a node's attributes or constant axes do not fit the ranks of its inputs, or
// if its result would have over kMostTensorElements. It looks into subgraphs too. Ranks and sizes
// are inferred from the model's inputs, and what cannot be inferred is not checked.
void CheckAttributesAgainstShapes(const Model& model);

}  // namespace quantplan
