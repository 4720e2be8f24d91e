#include "src/base/statistics.h"

#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace quantplan {

double StandardErrors(double risk, int samples) {
  return boost::math::quantile(boost::math::students_t(samples - 1), 1 - risk);
}

bool IsBetter(std::span<const double> challenger, std::span<const double> holder) {
  // How often a challenger that is no better wins. That costs little, so the level is lenient.
  constexpr double kRisk = 0.1;
  const int count = static_cast<int>(holder.size());
  double mean = 0, squares = 0;
  for (int i = 0; i < count; ++i) mean += (holder[i] - challenger[i]) / count;
  if (count < 2) return mean > 0;
  for (int i = 0; i < count; ++i) squares += std::pow(holder[i] - challenger[i] - mean, 2);
  return mean > StandardErrors(kRisk, count) * std::sqrt(squares / count / (count - 1));
}

}  // namespace quantplan
