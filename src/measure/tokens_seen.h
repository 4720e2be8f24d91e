// Which positions of a run's sequences are tokens, and which are padding.
#pragma once

#include "src/model/node.h"

namespace quantplan {

inline constexpr const char* kAttentionMask = "attention_mask";

// For a decoder's tensor of shape [batch, positions, ...], the indices of its tokens among those
// two axes. The mask covers the past too, so its last columns are this step's. Where `run` has no
// such mask, or that masks everything, they are all `positions` of the tensor.
Ints TokenPositions(const Tensors& run, const Tensor& tensor, int64_t positions);

// A dense layer's input in a decoder, one row a token, as its covariance should see it.
Tensor TokenRows(const Tensors& run, const Tensor& input);

}  // namespace quantplan
