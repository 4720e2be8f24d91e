// Rewrites that leave what a model computes as it was.
#pragma once

#include "src/model/model.h"

namespace quantplan {

// Spells ONNX Runtime's FusedConv, FusedGemm and FusedMatMul in the standard operators.
void UnfuseLayers(Model& model);

// Whether a value in a bias is a mask. This is the mildest that exporters commonly write there, and
// no trained bias comes near it.
inline bool IsMaskValue(float value) { return value <= -1e4F; }

// Takes a constant mask, such as -inf for a class that is switched off, out of a layer's bias, and
// keeps it from being folded into one.
void SeparateMasks(Model& model);

// Makes the layers whose weights are equal read one constant. With `transposed`, so do those whose
// weights are each other's transposes, which leaves them to compute in float.
void ShareEqualWeights(Model& model, bool transposed);

// Respells the operators that ONNX Runtime gets wrong between quantized tensors.
void RespellForRuntime(Model& model);

// Replaces each node that depends on constants alone by its value.
void FoldConstants(Model& model);

// Replaces CastLike by Cast, and a constant part of a SplitToSequence by a Slice or a Gather. The
// result holds for inputs of the sample's shapes.
void FixTypesAndParts(Model& model, const Tensors& sample);

// Gives every Gemm alpha = beta = 1, and every Conv and Gemm a bias of its own with one value a
// channel, where it has one.
void NormalizeLayers(Model& model);

// What FoldAffine does where several layers read one weight, and each would scale it in its own
// way.
enum class SharedWeights { kCopy, kKeep };

// Folds batch norm, and products and sums with one constant a channel, into the layer before.
void FoldAffine(Model& model, SharedWeights shared = SharedWeights::kCopy);

// Folds a Pad of zeros into each convolution that reads it.
void FoldPadding(Model& model);

}  // namespace quantplan
