// Which ways of quantizing a tensor are tried, and what is concluded from their prices.
#pragma once

#include <set>

#include "src/measure/probes.h"
#include "src/measure/range.h"

namespace quantplan {

// Nearest rounding at each width and, where there are moments, compensated rounding too. A
// decoder's layers, which see thousands of tokens, get that alone.
std::vector<WeightTrial> ProposeWeightTrials(const AnalyzedModel& analyzed, const Weight& weight,
                                             const Moments& moments, const LayerHessian& hessian,
                                             const std::set<NumberFormat>& formats,
                                             const Setting& setting);

// The squared error of rounding and clipping the values that were seen, for one run.
double SeenError(const Range& range, const Quantizer& quantizer);

// For each width, clipping ranges on both sides of the one that the histogram favours.
std::vector<GridTrial> ProposeGridTrials(const Range& range, const Grid& grid,
                                         const std::set<int>& widths, const Setting& setting);

// Keeps the better rounding of each width, and moves it into `kept` under its format's name.
WeightProfile ConcludeWeight(const Weight& weight, const Matrix& exact,
                             std::vector<WeightTrial> trials, const Target& target,
                             std::map<std::string, HeldRounding>& kept);

// Adds the clipping that the probes did not see, and fits the error models.
GridProfile ConcludeGrid(const Range& range, const Grid& grid, std::vector<GridTrial> trials,
                         const Target& target);

}  // namespace quantplan
