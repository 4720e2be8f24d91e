// Compensation across a layer's rows: the error of one channel is cancelled by moving others.
#pragma once

#include <functional>
#include <span>

#include "src/quantize/moments.h"

namespace quantplan {

// Factors the lower triangle of the channels' covariance, damped as in FactorDamped.
Curvature FactorChannels(const Matrix& covariance, double damping);

// Rounds `targets`, which stand for those rows of the weights, and returns the values it gave them.
using RowRounder = std::function<Matrix(const Matrix& targets, std::span<const int> rows)>;

// Calls `round` on a few rows at a time, with targets that cancel the errors of the rows before.
void RoundCoupled(const Matrix& weights, const Curvature& channels, const RowRounder& round);

}  // namespace quantplan
