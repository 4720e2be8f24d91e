// Before:  Conv(W, b) -> Relu -> a -> Conv(V)
// After:   Conv(W / s, b / s) -> Relu -> a / s -> Conv(V s),   one s > 0 for each channel of a
//
// ReLU commutes with a positive scale, so the model computes the same. What changes is how well the
// channels of a, and of weights with a single scale, fill the grid that they share.
#pragma once

#include <vector>

#include "src/model/model.h"
#include "src/passes/structure.h"

namespace quantplan {

struct LayerPair {
  int first = kNone;
  int second = kNone;
};

// Convolutions with nothing but a ReLU between them. With `per_channel` weights, only pairs with a
// depthwise layer: its channels are not mixed, so their ranges drift far apart.
std::vector<LayerPair> FindEqualizable(const Model& model, const Structure& structure,
                                       bool per_channel);

// `largest` holds each channel's largest magnitude in the tensor between the layers.
void Equalize(const LayerPair& pair, const std::vector<float>& largest, bool per_channel,
              const Structure& structure, Model& model);

}  // namespace quantplan
