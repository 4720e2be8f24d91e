// Before:  LayerNorm -> x -> MatMul(W),   x -> Add
// After:   LayerNorm -> f -> Mul(1 / s) -> x -> MatMul(s W),   f -> Add
//
// A tensor that float operators compute is rounded for the layers alone, and the others keep its
// exact values. On the way, a channel of outliers can be divided by s > 1, which moves its range
// into the weights (SmoothQuant, Xiao et al. 2023).
#pragma once

#include "src/model/model.h"
#include "src/passes/structure.h"
#include "src/runtime/session.h"

namespace quantplan {

// A grid's first tensor, where a float step or the caller provides it.
struct FloatSource {
  std::string tensor;
  Names integer_readers;  // Nodes.
  bool has_float_readers = false;
  // The layers that read it, if those are all its integer readers and each is a dense product with
  // weights of its own.
  std::vector<int> dense_layers;
};

std::vector<FloatSource> FindFloatSources(const Model& model, const Structure& structure);

// s for each channel, from the largest magnitude that it takes.
std::vector<float> SmoothingFactors(const FloatSource& source, const std::vector<float>& largest,
                                    const Model& model, const Structure& structure);

// `factors` has s for each source, or nothing for it to keep its values. The structure is then out
// of date.
void DetachReaders(const std::vector<FloatSource>& sources,
                   const std::vector<std::vector<float>>& factors, const Structure& structure,
                   Model& model, Trace& trace);

}  // namespace quantplan
