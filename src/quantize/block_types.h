// ggml's block types, in which a GGUF file holds its weights.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "src/quantize/moments.h"
#include "src/quantize/number_format.h"

namespace quantplan {

// Their rows of the table of number formats, ascending. Each has ggml's name, such as "Q4_K".
std::span<const NumberFormat> BlockFormats();

// Those whose blocks divide a row of this length.
std::vector<NumberFormat> BlockFormatsFor(int64_t row_length);

// The type's number in ggml's `enum ggml_type`.
int GgmlTypeOf(const NumberFormat& format);

// Factors the lower triangle of a layer's input covariance. `damping` is about the share of the
// diagonal that is added to it: more of it trusts the calibration less. The order keeps together
// the inputs that share a scale, as RoundToBlocks requires.
Curvature FactorDamped(const Matrix& covariance, double damping);

struct RoundedBlocks {
  std::vector<uint8_t> bytes;  // Row after row, as a GGUF file holds them.
  Matrix values;               // What ggml decodes those to.
};

// Chooses the scales and the codes of each row so that e' H e is small, where e is the row's
// change. Rows are independent, and their length must be a multiple of the format's block size.
RoundedBlocks RoundToBlocks(const Matrix& weights, const NumberFormat& format,
                            const Curvature& inputs);

}  // namespace quantplan
