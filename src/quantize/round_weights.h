#pragma once

#include <cstdint>
#include <vector>

#include "src/base/matrix.h"
#include "src/base/workers.h"
#include "src/quantize/moments.h"
#include "src/quantize/rounding_options.h"

namespace quantplan {

extern const Codec kUniformIntegers;

// A layer's weights on symmetric grids, one row a channel.
struct RoundedWeights {
  std::vector<int16_t> codes;
  std::vector<float> scales;  // blocks.count for each channel; all equal for a per-tensor grid.
  // To be added to the layer's bias. Empty if it has none, or it is left as it is.
  std::vector<float> bias_change;
  Blocks blocks;
  const Codec* codec = &kUniformIntegers;

  [[nodiscard]] int64_t rows() const { return std::ssize(scales) / blocks.count; }

  [[nodiscard]] Matrix Dequantized() const;
  // In the shape that the model has them in.
  [[nodiscard]] Tensor Dequantized(const Weight& weight) const;
};

// How a family of number formats holds weights, which come one row a channel.
struct Codec {
  // The scales that give the least squared error of the weights themselves.
  std::vector<float> (*fit)(const Matrix& weights, const RoundingOptions& options,
                            const Workers& workers);
  // Each weight goes to its nearest point.
  RoundedWeights (*encode)(const Matrix& weights, std::vector<float> scales,
                           const RoundingOptions& options);
  // Writes the values that one row's codes stand for.
  void (*decode)(const RoundedWeights& rounded, int64_t row, std::span<float> values);
  // The codes as a file stores them.
  std::vector<uint8_t> (*pack)(std::span<const int32_t> codes, int bits);
};

// Rounds one weight at a time, and moves those not yet rounded so as to cancel its error: along a
// channel's inputs (GPTQ, Frantar et al. 2022), and across the channels. Tries scales around
// `scales`, and keeps for each channel the one that leaves the least error.
RoundedWeights RoundCompensated(const Matrix& weights, const LayerHessian& hessian,
                                const std::vector<float>& scales, const RoundingOptions& options,
                                const Workers& workers = {});

// Lowers the same error further, by changing one code or one scale at a time. Not for blocks.
void Polish(const Matrix& weights, const LayerHessian& hessian, const RoundingOptions& options,
            const Workers& workers, RoundedWeights& rounded);

// The change of bias that keeps the mean output as it was: (weights - rounded) * mean patch.
std::vector<float> BiasCorrection(const Matrix& weights, const RoundedWeights& rounded,
                                  const std::vector<float>& mean_patch);

}  // namespace quantplan
