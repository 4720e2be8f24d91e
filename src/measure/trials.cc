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

// The range at which the tensor's own squared error is least, with the tail beyond the samples.
// Candidates are a quarter of an octave apart, up to four times the range that was seen.
double LeastSquaresRange(const Range& range, const GridProfile& observed, int bits) {
  std::pair<double, double> best(INFINITY, 0);
  for (int i = bits >= kFineBits ? 0 : -30; i <= 8; ++i) {
    const double width = (observed.high - observed.low) * std::exp2(i / 4.0);
    const Range::Interval kept = observed.Interval(width);
    const double error = range.RoundingError(width / (std::exp2(bits) - 1)) +
                         range.ClippingError(kept) + range.TailError(kept);
    best = std::min(best, std::pair(error, width));
  }
  return best.second;
}

// The range at which whole numbers lie exactly on the grid, if there is one.
std::optional<double> ExactRange(const Range& range, const GridProfile& observed, const Grid& grid,
                                 int bits, const Target& target) {
  const double full = observed.high - observed.low;
  if (!range.all_whole() || full <= 1) return std::nullopt;
  // The scale grows with the range, and a symmetric grid may spend half of its steps on nothing.
  const double steps = std::exp2(bits) - 1;
  double exact = steps / observed.GridFor(target, grid, bits, steps).scale;
  if (exact < full) return std::nullopt;
  // Half the scale is exact too. TFLite's 16-bit ADD fails on a scale far above its result's.
  constexpr double kHeadroom = 4;
  while (bits >= kFineBits && bits >= target.symmetric_from_bits && exact / 2 >= kHeadroom * full)
    exact /= 2;
  return exact;
}

std::vector<double> RangesToTry(const Range& range, const GridProfile& observed, int bits,
                                int count) {
  const double full = observed.high - observed.low;
  if (full == 0) return {1};
  const double best = LeastSquaresRange(range, observed, bits);
  // No sample is clipped here, so measuring other ranges would tell nothing new.
  if (bits >= kFineBits) return {best};

  // What the outputs need can differ from what the tensor's own squared error needs.
  const double past_new_peaks = full * (1 + 2 * range.MeanExcess() / range.peak());
  const double most = std::clamp(past_new_peaks, best, 2.5 * best);
  const double least = std::min(best, full) / (bits < 6 ? 2 : 1.5);
  std::vector<double> ranges(count);
  for (int i = 0; i < count; ++i) ranges[i] = least * std::pow(most / least, i / (count - 1.0));
  return ranges;
}

// The probes' few samples rarely hold the values that a range clips. The histogram covers all the
// samples, and the tail covers those to come. Their squared error is priced at the rate that the
// trial with the least clipping paid.
void AddUnseenClipping(const Range& range, std::span<GridTrial> trials) {
  const double rate =
      trials.back().error / std::max(SeenError(range, trials.back().quantizer), 1e-300);
  for (GridTrial& trial : trials) {
    const Range::Interval kept = trial.quantizer.Reach();
    trial.error =
        std::max(trial.error, rate * range.ClippingError(kept)) + rate * range.TailError(kept);
  }
}

}  // namespace

double SeenError(const Range& range, const Quantizer& quantizer) {
  return range.RoundingError(quantizer.scale) + range.ClippingError(quantizer.Reach());
}

std::vector<WeightTrial> ProposeWeightTrials(const AnalyzedModel& analyzed, const Weight& weight,
                                             const Moments& moments, const LayerHessian& hessian,
                                             const std::set<NumberFormat>& formats,
                                             const Setting& setting) {
  const Matrix exact = ChannelRows(analyzed.model.constants.at(weight.name), weight.axis);
  const bool linear = moments.count > 0;
  const bool has_bias = linear && !analyzed.LinearLayer(weight)->bias.empty();
  std::vector<WeightTrial> trials;
  const auto add = [&](const NumberFormat& format, RoundingMethod method, RoundedWeights rounded) {
    if (has_bias) rounded.bias_change = BiasCorrection(exact, rounded, moments.Mean());
    trials.push_back({format, method, {std::move(rounded), format}});
  };
  for (const NumberFormat& format : formats) {
    const RoundingOptions options =
        RoundingFor(setting.target, weight, format, setting.effort.scale_trials);
    const std::vector<float> scales = format.codec->fit(exact, options, {});
    const bool compensates = linear && format.bits < kFineBits;
    // What helps a tied table's layer may harm its lookups.
    if (!compensates || !analyzed.is_decoder || weight.is_tied())
      add(format, RoundingMethod::kNearest, format.codec->encode(exact, scales, options));
    if (compensates)
      add(format, RoundingMethod::kCompensated, RoundCompensated(exact, hessian, scales, options));
  }
  return trials;
}

std::vector<GridTrial> ProposeGridTrials(const Range& range, const Grid& grid,
                                         const std::set<int>& widths, const Setting& setting) {
  const GridProfile observed = Observed(range, grid);
  std::vector<GridTrial> trials;
  for (const int bits : widths) {
    const Target& target = setting.target;
    const std::optional<double> exact = ExactRange(range, observed, grid, bits, target);
    const std::vector<double> ranges =
        exact ? std::vector{*exact}
              : RangesToTry(range, observed, bits, setting.effort.range_trials);
    for (const double width : ranges) {
      const Quantizer quantizer = observed.GridFor(target, grid, bits, width);
      const bool repeats = !trials.empty() && trials.back().quantizer.integers.bits == bits &&
                           trials.back().quantizer.scale == quantizer.scale;
      if (!repeats) trials.push_back({width, quantizer});
    }
  }
  return trials;
}

WeightProfile ConcludeWeight(const Weight& weight, const Matrix& exact,
                             std::vector<WeightTrial> trials, const Target& target,
                             std::map<std::string, HeldRounding>& kept) {
  WeightProfile profile{.largest = LargestMagnitude(exact.values)};
  for (int64_t c = 0; c < exact.rows; ++c) {
    profile.largest_sum = std::max(profile.largest_sum, SumOfMagnitudes(exact.Row(c)));
  }
  std::ranges::stable_sort(trials, {},
                           [](const WeightTrial& t) { return std::pair(t.format, t.error); });
  for (WeightTrial& trial : trials) {
    if (kept.contains(trial.format.name)) continue;
    std::vector<float> scales = trial.rounded.rest.scales;
    scales.resize(RoundingFor(target, weight, trial.format).ScaleCount(weight));
    profile.widths.push_back(
        {trial.format.bits, trial.error, trial.method, std::move(scales), trial.format.name});
    kept[trial.format.name] = std::move(trial.rounded);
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
    const int bits = first->quantizer.integers.bits;
    const std::span own(first, std::find_if(first, trials.end(), [&](const GridTrial& trial) {
                          return trial.quantizer.integers.bits != bits;
                        }));
    first += std::ssize(own);
    // An operator that dictates its grid has no values beyond it.
    if (grid.fixed.empty()) AddUnseenClipping(range, own);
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
