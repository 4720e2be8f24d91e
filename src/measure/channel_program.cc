#include "src/measure/channel_program.h"

#include <algorithm>
#include <cmath>

#include "solver/solve.h"
#include "src/measure/channel_ranges.h"

namespace quantplan {
namespace {

// Each program bounds the weights' ranges about the factors of the one before.
constexpr int kChannelPrograms = 2;
// The statistics are far less exact than this.
constexpr double kChannelTolerance = 1e-3;
// Statistics of a few dozen samples do not vouch for more.
constexpr double kLargestFactor = 16;
// About what compensated rounding leaves of the weights' error. From 1/3 to 1, plans are alike.
constexpr double kLeftByCompensation = 0.6;
// A rule gets its rows once it is within this factor of binding.
constexpr double kRuleReach = 16;

// ResNet-50's program, of 11,000 groups, takes many iterations to close its gap, but has halved the
// error after a dozen. Each answer is judged by its own error, so it need not be the optimum.
gp::Options OptionsFor(const ChannelGroups& groups) {
  constexpr int kMostGroupIterations = 150'000;
  return {.max_iterations = std::clamp(kMostGroupIterations / groups.count, 12, 200),
          .tolerance = kChannelTolerance};
}

// The variance of the noise of rounding to 2^bits steps, over the square of their range.
double NoiseAt(int bits) { return std::exp2(-2 * bits) / 12; }

bool HasFiniteCoefficients(const gp::Program& program) {
  const auto has_finite_terms = [](const Posynomial& terms) {
    return std::ranges::all_of(
        terms, [](const gp::Term& term) { return std::isfinite(term.log_coefficient); });
  };
  return has_finite_terms(program.objective) &&
         std::ranges::all_of(program.inequalities, has_finite_terms);
}

class ChannelProgram {
 public:
  ChannelProgram(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                 const ChannelStatistics& statistics, const ChannelWidths& widths,
                 const Target& target, std::vector<WeightRanges>& weights,
                 const std::vector<float>& about)
      : analyzed_(analyzed),
        groups_(groups),
        statistics_(statistics),
        widths_(widths),
        target_(target),
        factors_(about) {
    for (int g = 0; g < groups.count; ++g) {
      const gp::Term factor = factors_.Factor({g}, 0);
      limits_.push_back({Times(Number(1 / kLargestFactor), factor)});
      limits_.push_back({Times(Number(1 / kLargestFactor), factor, -1)});
    }
    if (!widths.activations.empty()) {
      for (const Grid& grid : analyzed.structure.grids) AddGrid(grid);
    }
    for (size_t l = 0; l < weights.size(); ++l) AddLayer(l, weights[l]);
    SetObjective();
  }

  [[nodiscard]] gp::Program program() const { return factors_.Pruned(objective_, limits_); }
  [[nodiscard]] double error() const { return ValueNow(objective_); }
  [[nodiscard]] const ChannelErrors& errors() const { return errors_; }

 private:
  void AddGrid(const Grid& grid) {
    const int bits = widths_.activations.back();
    const bool symmetric = grid.symmetric || bits >= target_.symmetric_from_bits;
    const gp::Term range = GridRange(grid, groups_, statistics_, symmetric, factors_);
    Posynomial sensitivity;
    for (const std::string& name : grid.Rounded()) {
      for (int64_t c = 0; const double own : statistics_.tensors.at(name).sensitivity)
        sensitivity.push_back(Times(Number(own), factors_.Factor(groups_.Of(name), c++), 2));
    }
    grid_steps_.push_back(Times(range, Number(std::exp2(-bits))));
    grid_noise_.push_back(Times(factors_.Sum(std::move(sensitivity)), range, 2));
    errors_.grids.push_back(ValueNow(grid_noise_.back()) * NoiseAt(bits));
  }

  void AddLayer(size_t index, WeightRanges& weights) {
    const Layer& layer = analyzed_.structure.layers[index];
    const Weight& weight = analyzed_.structure.weights[layer.weight];
    const LayerBlocks& blocks = weights.blocks;
    LayerChannels measured = statistics_.layers[index];
    measured.input_power.resize(blocks.count * blocks.inputs);
    measured.output_sensitivity.resize(blocks.count * blocks.outputs);

    // Each output's largest weight, before its own factor divides it.
    Posynomial ranges;
    if (target_.ScalesByChannel(weight.kind, widths_.weights.front())) {
      ranges = weights.OfEachOutput(measured.output_sensitivity, factors_);
    } else {
      const gp::Term range = weights.OfAll(factors_);
      for (int64_t o = 0; o < blocks.count * blocks.outputs; ++o)
        ranges.push_back(Times(range, factors_.Factor(weights.sides.outputs, o)));
    }
    // A grid spans twice the largest magnitude.
    const double scale = 4 * kLeftByCompensation * static_cast<double>(blocks.taps);
    Posynomial noise;
    for (int64_t b = 0; b < blocks.count; ++b) {
      Posynomial written, read;
      for (int64_t o = b * blocks.outputs; o < (b + 1) * blocks.outputs; ++o)
        written.push_back(Times(Number(scale * measured.output_sensitivity[o]), ranges[o], 2));
      for (int64_t c = b * blocks.inputs; c < (b + 1) * blocks.inputs; ++c) {
        const gp::Term factor = factors_.Factor(weights.sides.inputs, c);
        read.push_back(Times(Number(measured.input_power[c]), factor, -2));
      }
      noise.push_back(Times(factors_.Sum(std::move(written)), factors_.Sum(std::move(read))));
    }
    weight_noise_.push_back(factors_.Sum(std::move(noise)));
    errors_.layers.push_back(ValueNow(weight_noise_.back()) * NoiseAt(widths_.weights.back()));
    if (!grid_steps_.empty() && layer.input_grid != kNone) AddRules(layer, weights, ranges);
  }

  // The target's limits on the integers of each output, at the widest widths. A range can always
  // grow to meet one, and then costs its error.
  void AddRules(const Layer& layer, const WeightRanges& weights, const Posynomial& ranges) {
    const Weight& weight = analyzed_.structure.weights[layer.weight];
    if (weight.block_size > 0) return;  // No accumulator holds a whole channel.
    const int bits = widths_.weights.back();
    const int input_bits = widths_.activations.back();
    const Tensor* bias = analyzed_.model.Constant(layer.bias);
    const bool has_integer_bias = bias && bias->size() == std::ssize(ranges) &&
                                  layer.bias_in_accumulator &&
                                  target_.bias == Target::Bias::kAccumulator;
    const int accumulator_bits = target_.AccumulatorBits(bits, input_bits);
    const Posynomial sums = weights.SumsOfMagnitudes(factors_);
    for (int64_t o = 0; o < std::ssize(ranges); ++o) {
      const gp::Term step = Times(ranges[o], Number(std::exp2(1 - bits)));
      const gp::Term unit = Times(step, grid_steps_[layer.input_grid]);
      const gp::Term sum = Times(sums[o], step, -1);
      Posynomial accumulated = {Times(sum, Number(std::exp2(input_bits)))};
      if (has_integer_bias && bias->floats()[o] != 0) {
        accumulated.push_back(Times(Number(std::abs(bias->floats()[o])), unit, -1));
        Limit({accumulated.back()}, std::exp2(target_.BiasBits(input_bits) - 1));
      }
      if (accumulator_bits > 0) Limit(accumulated, std::exp2(accumulator_bits - 1));
      if (target_.most_weight_sum > 0) Limit({sum}, static_cast<double>(target_.most_weight_sum));
      if (layer.output_grid == kNone) continue;
      const gp::Term output_step =
          Times(grid_steps_[layer.output_grid], factors_.Factor(weights.sides.outputs, o));
      const gp::Term multiplier = Times(unit, output_step, -1);
      if (target_.most_multiplier > 0) Limit({multiplier}, target_.most_multiplier);
      if (target_.least_multiplier > 0)
        Limit({Times({}, multiplier, -1)}, 1 / target_.least_multiplier);
    }
  }

  // A channel that is past a limit already will have its own scale raised. It may get no worse.
  void Limit(Posynomial terms, double limit) {
    double now = 0;
    for (const gp::Term& term : terms) now += ValueNow(term);
    if (now * kRuleReach < limit) return;
    constexpr double kRoom = 1.01;  // Keeps the present factors strictly feasible.
    for (gp::Term& term : terms) term = Times(term, Number(std::max(limit, kRoom * now)), -1);
    limits_.push_back(std::move(terms));
  }

  void SetObjective() {
    const gp::Term weights = factors_.Sum(weight_noise_);
    const gp::Term grids = factors_.Sum(grid_noise_);
    std::set<int> grid_widths;
    if (!widths_.activations.empty())
      grid_widths = {widths_.activations.front(), widths_.activations.back()};
    if (widths_.may_stay_float) grid_widths.insert(kFloatBits);
    Posynomial errors;
    for (const int weight_bits : std::set{widths_.weights.front(), widths_.weights.back()}) {
      for (const int grid_bits : grid_widths) {
        errors.push_back(factors_.Sum({Times(weights, Number(NoiseAt(weight_bits))),
                                       Times(grids, Number(NoiseAt(grid_bits)))}));
      }
    }
    gp::Term mean;
    for (const gp::Term& error : errors)
      mean = Times(mean, error, 1 / static_cast<double>(errors.size()));
    objective_ = mean;
  }

  const AnalyzedModel& analyzed_;
  const ChannelGroups& groups_;
  const ChannelStatistics& statistics_;
  const ChannelWidths& widths_;
  const Target& target_;
  FactorProgram factors_;
  gp::Term objective_;
  std::vector<Posynomial> limits_;
  Posynomial grid_steps_;
  Posynomial grid_noise_;    // For each grid, its error over NoiseAt(its bits).
  Posynomial weight_noise_;  // The same for each layer.
  ChannelErrors errors_;
};

}  // namespace

ChannelFactors SolveChannelFactors(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                                   const ChannelStatistics& statistics, const ChannelWidths& widths,
                                   const Setting& setting) {
  std::vector<WeightRanges> weights;
  weights.reserve(groups.layers.size());
  for (size_t l = 0; l < groups.layers.size(); ++l) weights.emplace_back(analyzed, groups, l);
  ChannelFactors best;
  double least_error = INFINITY;
  std::vector<float> factors(groups.count, 1);
  for (int round = 0; round <= kChannelPrograms; ++round) {
    setting.workers.Report("Scaling channels", round, kChannelPrograms);
    const ChannelProgram about(analyzed, groups, statistics, widths, setting.target, weights,
                               factors);
    if (round == 0) {
      best.before = about.errors();
    } else if (about.error() < least_error) {
      best.factors = factors;
      best.after = about.errors();
    }
    least_error = std::min(least_error, about.error());
    if (round == kChannelPrograms) break;
    const gp::Program program = about.program();
    if (!HasFiniteCoefficients(program))
      break;  // The model's values overflow, so its channels stay as they are.
    const gp::Summary summary = gp::Solve(program, OptionsFor(groups));
    if (summary.log_x.empty()) continue;
    for (int g = 0; g < groups.count; ++g) {
      factors[g] *= static_cast<float>(std::exp(summary.log_x[g]));
      factors[g] = std::clamp<float>(factors[g], 1 / kLargestFactor, kLargestFactor);
    }
  }
  return best;
}

}  // namespace quantplan
