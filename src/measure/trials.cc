#include "src/measure/trials.h"

#include <algorithm>
#include <cmath>

#include "src/measure/fit_errors.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// From this width on, rounding error is too small to be worth compensating or trading for clipping.
constexpr int kFineBits = 12;

GridProfile Observed(const Range& range, const Grid& grid) {
  GridProfile profile = range.Describe();
  if (grid.never_negative) profile.low = 0;
  return profile;
}

double Limit(const GridProfile& observed, double range) {
  const auto [low, high] = observed.Interval(range);
  return std::max(-low, high);
}

double RoundingError(const Range& range, double width, int bits) {
  return range.NonzeroCount() * std::pow(width / (std::exp2(bits) - 1), 2) / 12;
}

std::vector<double> RangesToTry(const Range& range, const GridProfile& observed, int bits,
                                int count) {
  const double full = observed.high - observed.low;
  const double steps = std::exp2(bits) - 1;
  if (full == 0) return {1};
  if (range.all_whole() && full <= steps && full > 1) return {steps};  // A scale of 1 is exact.
  if (bits >= kFineBits) return {kHeadroom * full};  // Here it costs next to nothing.

  const double widest = full * (1 + 2 * range.MeanExcess() / range.peak());
  std::pair<double, double> best(INFINITY, widest);
  for (int i = 0; i < 32; ++i) {
    const double width = widest * std::exp2(-i / 4.0);
    const double error =
        RoundingError(range, width, bits) + range.ClippingError(Limit(observed, width));
    best = std::min(best, std::pair(error, width));
  }
  // What the outputs need can differ from what the tensor's own squared error needs.
  const double most = std::min(widest, 2.5 * best.second);
  const double least = std::min(best.second, full) / (bits < 6 ? 2 : 1.5);
  std::vector<double> ranges(count);
  for (int i = 0; i < count; ++i) ranges[i] = least * std::pow(most / least, i / (count - 1.0));
  return ranges;
}

// A few samples rarely hold the values that a range clips. The histogram covers them all, and its
// squared error is priced at the rate that the trial with the least clipping paid.
void AddUnseenClipping(const Range& range, std::span<GridTrial> trials) {
  if (trials.size() == 1) return;
  const double rate =
      trials.back().error / std::max(range.SquaredError(trials.back().quantizer), 1e-300);
  for (GridTrial& trial : trials) {
    trial.error = std::max(trial.error, rate * range.ClippingError(trial.quantizer));
  }
}

}  // namespace

std::vector<WeightTrial> ProposeWeightTrials(const AnalyzedModel& analyzed, const Weight& weight,
                                             const Moments& moments, const LayerHessian& hessian,
                                             const std::set<int>& widths, const Setting& setting) {
  const Matrix exact = ChannelRows(analyzed.model.constants.at(weight.name), weight.axis);
  const bool linear = moments.count > 0;
  const bool has_bias = linear && !analyzed.LinearLayer(weight)->bias.empty();
  std::vector<WeightTrial> trials;
  for (const int bits : widths) {
    const RoundingOptions options =
        RoundingFor(setting.target, weight, bits, setting.effort.scale_trials);
    const std::vector<float> scales = SearchScales(exact, options);
    trials.push_back(
        {bits, "nearest", RoundNearest(exact, scales, options.format, options.blocks)});
    if (!linear || bits >= kFineBits) continue;
    trials.push_back({bits, "compensated", RoundCompensated(exact, hessian, scales, options)});
  }
  for (WeightTrial& trial : trials) {
    if (has_bias) trial.rounded.bias_change = BiasCorrection(exact, trial.rounded, moments.Mean());
  }
  return trials;
}

std::vector<GridTrial> ProposeGridTrials(const Range& range, const Grid& grid,
                                         const std::set<int>& widths, const Setting& setting) {
  const GridProfile observed = Observed(range, grid);
  std::vector<GridTrial> trials;
  for (const int bits : widths) {
    const Target& target = setting.target;
    const std::vector<double> ranges =
        RangesToTry(range, observed, bits, setting.effort.range_trials);
    for (const double width : ranges) {
      const Quantizer quantizer = observed.GridFor(target, grid, bits, width);
      const bool repeats = !trials.empty() && trials.back().quantizer.format.bits == bits &&
                           trials.back().quantizer.scale == quantizer.scale;
      if (!repeats) trials.push_back({width, quantizer});
    }
  }
  return trials;
}

WeightProfile ConcludeWeight(const Weight& weight, const Matrix& exact,
                             std::vector<WeightTrial> trials, const Target& target,
                             std::map<int, RoundedWeights>& kept) {
  WeightProfile profile{.largest = LargestMagnitude(exact.values)};
  for (int64_t c = 0; c < exact.rows; ++c) {
    profile.largest_sum = std::max(profile.largest_sum, SumOfMagnitudes(exact.Row(c)));
  }
  std::ranges::stable_sort(trials, {},
                           [](const WeightTrial& t) { return std::pair(t.bits, t.error); });
  for (WeightTrial& trial : trials) {
    if (kept.contains(trial.bits)) continue;
    std::vector<float> scales = trial.rounded.scales;
    scales.resize(RoundingFor(target, weight, trial.bits).ScaleCount(weight));
    profile.widths.push_back({trial.bits, trial.error, trial.method, std::move(scales)});
    kept[trial.bits] = std::move(trial.rounded);
  }
  // A lone fine width would bend the line away from where plans are made.
  std::vector<WeightWidth> coarse = profile.widths;
  if (coarse.size() > 2 && coarse.back().bits > coarse.rbegin()[1].bits + 4) coarse.pop_back();
  FitPowerLaw(coarse, profile);
  return profile;
}

GridProfile ConcludeGrid(const Range& range, const Grid& grid, std::vector<GridTrial> trials,
                         const Target& target) {
  GridProfile profile = Observed(range, grid);
  std::vector<ErrorPoint> across;
  for (auto first = trials.begin(); first != trials.end();) {
    const int bits = first->quantizer.format.bits;
    const std::span own(first, std::find_if(first, trials.end(), [&](const GridTrial& trial) {
                          return trial.quantizer.format.bits != bits;
                        }));
    first += std::ssize(own);
    AddUnseenClipping(range, own);
    GridWidth& width = profile.widths.emplace_back(bits);
    std::vector<ErrorPoint> points;
    for (const GridTrial& trial : own) {
      width.ranges.push_back(trial.range);
      width.errors.push_back(trial.error);
      points.push_back({bits, trial.range, trial.error});
    }
    // Between powers of two there is nothing to choose from.
    if (target.power_of_two_activations)
      points = {std::ranges::min(points, {}, &ErrorPoint::error)};
    width.model = FitErrorModel(points);
    width.error = width.model.At(width.model.BestRange(bits), bits);
    if (across.empty()) profile.model = width.model;
    if (across.empty() || points.size() > 1) std::ranges::copy(points, std::back_inserter(across));
  }
  if (across.size() > profile.widths[0].ranges.size()) profile.model = FitErrorModel(across);
  return profile;
}

}  // namespace quantplan
