// Decides how a weight matrix is compensated, and what each type would then cost.
#pragma once

#include "src/language/round_matrix.h"
#include "src/language/weight_statistics.h"

namespace quantplan {

struct PricedMatrix {
  MatrixCurvature curvature;
  std::vector<double> errors;  // For each type that fits: its KL, summed over the check windows.
};

// The rows must allow at least one type. Only a sample of them is rounded.
PricedMatrix PriceMatrix(const gguf::StoredTensor& weights, WeightStatistics statistics);

}  // namespace quantplan
