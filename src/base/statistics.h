// Telling a real difference from the luck of the samples.
#pragma once

#include <span>

namespace quantplan {

// By how many standard errors the mean of so many samples falls short of the true mean with a
// chance of `risk`. It is a quantile of Student's t, and needs at least two samples.
double StandardErrors(double risk, int samples);

// Whether the challenger's errors are lower than the holder's beyond chance, where both were
// measured on the same samples. It is a one-sided paired t test. Every choice between two ways of
// quantizing that is made by running them asks this.
bool IsBetter(std::span<const double> challenger, std::span<const double> holder);

}  // namespace quantplan
