// What the calibration text shows of one weight matrix.
//
// Let D be the gradient of a random cotangent at the matrix, over one window. A small change E of
// the matrix adds the mean of (D . E)^2 to the KL divergence. Rounding takes that to be the trace
// of E' C E H, with H a covariance of the matrix's inputs, and C one of its outputs' gradients
// (Tseng et al. 2025, "Model-Preserving Adaptive Rounding"). Those come from the fitted windows.
// The check windows judge the roundings, as compensation does best on the text that it saw.
#pragma once

#include <map>
#include <random>

#include "src/base/matrix.h"

namespace quantplan {

// C is kept for each group of so many rows, which holds whole attention heads. Between groups it is
// taken to be zero, so they are rounded side by side.
inline constexpr int64_t kCoupledRows = 512;

enum class WindowRole { kFit, kCheck };

struct WeightStatistics {
  struct Covariances {
    Matrix inputs;                 // H. These are lower triangles.
    std::vector<Matrix> channels;  // C, for each group. A table or a head has none.
  };

  Covariances fit;
  // Of the check windows: rows whose outer products add up to their H, and their C.
  Matrix check_inputs;
  std::vector<Matrix> check_channels;
  // Rows whose outer products add up to the sum of D' D over the check windows. Unlike H, this
  // knows that errors at different tokens can add up or cancel.
  Matrix probes;
  // How much each row matters, in any unit.
  std::vector<float> row_weights;
  // By the block size of a type, the KL that llama.cpp's rounding of the inputs adds, summed over
  // the check windows.
  std::map<int64_t, double> input_errors;

  // `seed` is for the probes.
  WeightStatistics(int64_t rows, int64_t columns, unsigned seed);

  // Each of these takes one window of one use of the matrix, with a row for each token.
  void AddLayer(MatrixView weights, MatrixView inputs, MatrixView output_gradients,
                WindowRole role);
  // `squares` holds the squared norm of each token's cotangent. This leaves the rows' weights
  // alone.
  void AddHead(MatrixView inputs, MatrixView input_gradients, std::span<const float> squares,
               WindowRole role);
  // So does this. The gradients are those at the rows that were looked up.
  void AddLookup(std::span<const int64_t> tokens, MatrixView gradients, WindowRole role);

  // Adds the check windows to `fit`, for when they have judged all that they must.
  void FitAllWindows();

 private:
  void AddInputs(const Matrix& weighted, WindowRole role);
  void AddProbes(const Matrix& mix, MatrixView inputs);
  void AddInputErrors(MatrixView inputs, MatrixView input_gradients);
  Matrix RandomSigns(int64_t rows);

  std::mt19937 random_;
};

}  // namespace quantplan
