// Before:  LayerNorm -> x -> MatMul(W),   x -> Add
// After:   LayerNorm -> f -> Mul(1 / s) -> x -> MatMul(s W),   f -> Add
//
// A tensor that float operators compute is rounded for the layers alone, and the others keep its
// exact values. On the way, each channel can be divided by a factor s, which moves the range of
// outliers into the weights (SmoothQuant, Xiao et al. 2023).
#pragma once

#include "src/model/model.h"
#include "src/passes/structure.h"
#include "src/runtime/session.h"

namespace quantplan {

// In the name of the constant that holds 1 / s.
inline constexpr const char* kSmoothingSuffix = "/smoothing";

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

// If this is an input of the model after a Mul that was added for it alone, the input's name.
// Otherwise the tensor's own. Pins are read before there is a Mul, so they use that name.
std::string NameBeforeMul(const Structure& structure, const std::string& tensor);

// `factors` has s for each source, or nothing for it to keep its values. The caller multiplies
// the weights. The structure is then out of date.
void DetachReaders(const std::vector<FloatSource>& sources,
                   const std::vector<std::vector<float>>& factors, Model& model, Trace& trace);

}  // namespace quantplan
