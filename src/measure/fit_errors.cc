#include "src/measure/fit_errors.h"

#include <ceres/autodiff_cost_function.h>
#include <ceres/problem.h>
#include <ceres/solver.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace quantplan {
namespace {

// The parameters are the logarithms of the two coefficients, and the power.
struct Residual {
  double log_step;   // log(c / x)
  double log_ratio;  // log(c / reference)
  double log_error;
  double weight;

  template <typename T>
  bool operator()(const T* parameters, T* residual) const {
    const T rounding = exp(parameters[0] + 2 * log_step - log_error);
    const T clipping = exp(parameters[1] - parameters[2] * log_ratio - log_error);
    residual[0] = weight * log(rounding + clipping);
    return true;
  }
};

}  // namespace

ErrorModel FitErrorModel(const std::vector<ErrorPoint>& points) {
  const auto [narrowest, widest] = std::ranges::minmax(points, {}, &ErrorPoint::range);
  ErrorModel model{.reference = widest.range, .least = narrowest.range, .most = widest.range};
  std::map<int, ErrorPoint> best;
  for (const ErrorPoint& point : points) {
    if (point.error > 0 && (!best.contains(point.bits) || point.error < best[point.bits].error)) {
      best[point.bits] = point;
    }
  }
  if (best.empty()) return model;

  const ErrorPoint& start = best.begin()->second;
  model.reference = start.range;
  model.rounding = start.error / std::pow(start.range / std::exp2(start.bits), 2);
  if (points.size() < 3) return model;

  // At the best range of a tail with power 4, a third of the error is clipping.
  std::array parameters = {std::log(model.rounding * 2 / 3), std::log(start.error / 3), 4.0};
  ceres::Problem problem;
  for (const ErrorPoint& point : points) {
    if (point.error <= 0) continue;
    problem.AddResidualBlock(
        new ceres::AutoDiffCostFunction<Residual, 1, 3>(new Residual{
            std::log(point.range / std::exp2(point.bits)), std::log(point.range / model.reference),
            std::log(point.error), std::sqrt(best[point.bits].error / point.error)}),
        nullptr, parameters.data());
  }
  problem.SetParameterLowerBound(parameters.data(), 1, parameters[1] - 20);
  problem.SetParameterLowerBound(parameters.data(), 0, parameters[0] - 20);
  problem.SetParameterLowerBound(parameters.data(), 2, 0.5);
  problem.SetParameterUpperBound(parameters.data(), 2, 30);
  ceres::Solver::Options options;
  options.linear_solver_type = ceres::DENSE_QR;
  options.logging_type = ceres::SILENT;
  options.function_tolerance = 1e-4;
  options.max_num_line_search_step_size_iterations = 0;
  ceres::Solver::Summary summary;
  ceres::Solve(options, &problem, &summary);
  model.rounding = std::exp(parameters[0]);
  model.clipping = std::exp(parameters[1]);
  model.power = parameters[2];
  return model;
}

void FitPowerLaw(const std::vector<WeightWidth>& widths, WeightProfile& profile) {
  double n = 0, x = 0, y = 0, xx = 0, xy = 0;  // A straight line through (bits, log2 error).
  for (const WeightWidth& width : widths) {
    if (width.error <= 0) continue;
    const double bits = width.format.empty() ? width.bits : FindFormat(width.format).stored_bits();
    n += 1;
    x += bits;
    y += std::log2(width.error);
    xx += bits * bits;
    xy += bits * std::log2(width.error);
  }
  if (n == 0) return;
  if (n > 1) profile.power = std::max(0.1, (x * y - n * xy) / (n * xx - x * x));
  profile.factor = std::exp2((y + profile.power * x) / n);
}

}  // namespace quantplan
