#pragma once

#include <cstdint>
#include <vector>

#include "src/base/matrix.h"
#include "src/base/workers.h"
#include "src/quantize/grid.h"
#include "src/quantize/moments.h"

namespace quantplan {

// A layer's weights on symmetric grids, one row a channel.
struct RoundedWeights {
  std::vector<int16_t> codes;
  std::vector<float> scales;  // One a channel; all equal for a per-tensor grid.
  // To be added to the layer's bias. Empty if it has none, or it is left as it is.
  std::vector<float> bias_change;

  [[nodiscard]] Matrix Dequantized() const;
};

struct RoundingOptions {
  Format format;
  bool per_channel = true;
  // How many scales compensated rounding tries.
  int scale_trials = 1;
};

// The scale of each channel that gives the least squared error of the weights themselves.
std::vector<float> SearchScales(const Matrix& weights, const RoundingOptions& options,
                                const Workers& workers = {});

// Each weight goes to its nearest point.
RoundedWeights RoundNearest(const Matrix& weights, std::vector<float> scales, const Format& format);

// Rounds one weight at a time, and moves those not yet rounded so as to cancel its error: along a
// channel's inputs (GPTQ, Frantar et al. 2022), and across the channels. Tries scales around
// `scales`, and keeps for each channel the one that leaves the least error.
RoundedWeights RoundCompensated(const Matrix& weights, const Stakes& stakes,
                                const std::vector<float>& scales, const RoundingOptions& options,
                                const Workers& workers = {});

// Lowers the same error further, by changing one code or one scale at a time.
void Polish(const Matrix& weights, const Stakes& stakes, const RoundingOptions& options,
            const Workers& workers, RoundedWeights& rounded);

// The change of bias that keeps the mean output as it was: (weights - rounded) * mean patch.
std::vector<float> BiasCorrection(const Matrix& weights, const RoundedWeights& rounded,
                                  const std::vector<float>& mean_patch);

}  // namespace quantplan
