// Rounds a whole weight matrix to one of ggml's types.
#pragma once

#include "src/formats/gguf/file.h"
#include "src/quantize/block_types.h"
#include "src/store/tensor_store.h"

namespace quantplan {

// Rounds some rows with compensation along each and, unless `channels` is empty, across them.
RoundedBlocks RoundRows(const Matrix& weights, const NumberFormat& format, const Curvature& inputs,
                        const Curvature& channels);

// All that rounding needs of the calibration: the factors of H and, if rows are coupled, of each
// group's C. See weight_statistics.h.
struct MatrixCurvature {
  Curvature inputs;
  std::vector<Curvature> channels;
};

void StoreCurvature(const std::string& weight, MatrixCurvature curvature, const TensorStore& store);

bool IsRounded(const std::string& weight, const NumberFormat& format, const TensorStore& store);

// Takes the matrix from the store, or else rounds it by the curvature there, and keeps the result.
gguf::StoredTensor RoundMatrix(const std::string& weight, const gguf::StoredTensor& source,
                               const NumberFormat& format, const TensorStore& store,
                               const Workers& workers);

}  // namespace quantplan
