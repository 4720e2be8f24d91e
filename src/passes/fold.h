// Rewrites that leave what a model computes as it was.
#pragma once

#include "src/model/model.h"

namespace quantplan {

// Replaces each node that depends on constants alone by its value.
void FoldConstants(Model& model);

// Gives every Gemm alpha = beta = 1, and every Conv and Gemm a bias of its own with one value a
// channel, where it has one.
void NormalizeLayers(Model& model);

// Folds batch norm, and products and sums with one constant a channel, into the layer before.
void FoldAffine(Model& model);

// Folds a Pad of zeros into each convolution that reads it.
void FoldPadding(Model& model);

}  // namespace quantplan
