// llama.cpp's own kernels multiply quantized weights by an input that they round to 8 bits. Each
// run of inputs that meets one block of weights has a scale of its own, so a K-quant's runs of 256
// suffer more from an outlier than runs of 32 do. A build with BLAS reads a prompt without this
// rounding.
#pragma once

#include "src/formats/gguf/file.h"
#include "src/model/model.h"

namespace quantplan {

enum class LayerInputs { kFloat, kRounded };

// Puts that rounding before each layer whose weights are quantized.
void RoundLayerInputs(const gguf::StoredTensors& weights, Model& model);

// The same for values in memory. A block size of 1 stands for float weights, and changes nothing.
void RoundInputs(int64_t block_size, std::span<float> values);

}  // namespace quantplan
