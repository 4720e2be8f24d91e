#include "src/plan/error_program.h"

#include <algorithm>
#include <cmath>

namespace quantplan {
namespace {

// Rounding moves each weight by up to half a step, so the rules keep a little in hand.
constexpr double kRuleMargin = 0.98;

}  // namespace

gp::Term Times(gp::Term a, const gp::Term& b, double power) {
  a.log_coefficient += power * b.log_coefficient;
  for (const auto& [variable, exponent] : b.powers) a.powers.push_back({variable, power * exponent});
  return a;
}

gp::Term Number(double value) { return {std::log(value), {}}; }

double LogValue(const gp::Term& term, const std::vector<double>& log_x) {
  double sum = term.log_coefficient;
  for (const auto& [variable, exponent] : term.powers) sum += exponent * log_x[variable];
  return sum;
}

gp::Term ErrorProgram::Bounded(double least, double most) {
  if (most <= least * (1 + 1e-9)) return Number(least);
  gp::Term variable{0, {{program.variable_count++, 1}}};
  log_bounds_.emplace_back(std::log(least), std::log(most));
  program.inequalities.push_back({Times(Number(least), variable, -1)});
  if (std::isfinite(most)) program.inequalities.push_back({Times(Number(1 / most), variable)});
  return variable;
}

double ErrorProgram::LogLargest(const gp::Term& term) const {
  double sum = term.log_coefficient;
  for (const auto& [variable, exponent] : term.powers) {
    sum += exponent * (exponent > 0 ? log_bounds_[variable].second : log_bounds_[variable].first);
  }
  return sum;
}

ErrorProgram::ErrorProgram(const Profile& profile, const Target& target,
                           const std::vector<std::vector<int>>& widths)
    : extent(widths.size()), errors(widths.size()), least_errors(widths.size()), ruled(widths.size()) {
  for (const auto& bits : widths) x.push_back(Bounded(std::exp2(bits.front()), std::exp2(bits.back())));
  const size_t weights = profile.weights.size();
  for (size_t t = widths.size(); t-- > 0;) {  // Grids first: the weights' rules refer to them.
    if (widths[t][0] == kFloatBits) continue;
    t < weights ? AddWeight(profile, target, widths, t) : AddGrid(profile.grids[t - weights], widths[t], t);
  }
}

void ErrorProgram::AddGrid(const GridProfile& grid, const std::vector<int>& bits, size_t tensor) {
  const ErrorModel& model = bits.size() == 1 ? FindWidth(grid, bits[0])->model : grid.model;
  const bool matters = model.rounding > 0;
  const gp::Term& c = extent[tensor] = Bounded(matters ? model.least : model.most, model.most);
  if (matters) errors[tensor].push_back(Times(Number(model.rounding), Times(c, x[tensor], -1), 2));
  if (model.clipping > 0) {
    errors[tensor].push_back(Times(Number(model.clipping), Times(c, Number(model.reference), -1), -model.power));
  }
  least_errors[tensor] = model.At(model.BestRange(bits.back()), bits.back());
}

// The rules are stated for the coarsest channel's scale. A finer channel that would break one has
// its own scale raised later, at no cost to the others.
void ErrorProgram::AddWeight(const Profile& profile, const Target& target,
                             const std::vector<std::vector<int>>& widths, size_t tensor) {
  const WeightProfile& weight = profile.weights[tensor];
  const std::vector<int>& bits = widths[tensor];
  const WeightWidth& widest = *FindWidth(weight, bits.back());
  const gp::Term levels = Times(x[tensor], Number(std::exp2(bits.back())), -1);
  const gp::Term scale = Times(Number(std::ranges::max(widest.scales)), levels, -1);

  std::vector<std::vector<gp::Term>> rules;
  for (const int l : profile.structure.weights[tensor].layers) {
    const size_t input = profile.weights.size() + profile.structure.layers[l].input_grid;
    if (widths[input][0] == kFloatBits) continue;
    std::vector<gp::Term> accumulator;
    const auto limit = [](int width) { return kRuleMargin * std::exp2(width - 1); };
    if (const double bias = profile.largest_biases[l]; bias > 0) {
      const gp::Term per_unit = Times(Times(x[input], extent[input], -1), scale, -1);
      rules.push_back({Times(Number(bias / limit(target.bias_bits)), per_unit)});
      accumulator.push_back(Times(Number(bias / limit(target.accumulator_bits)), per_unit));
    }
    if (weight.largest_sum > 0 && std::max(bits.back(), widths[input].back()) <= target.integer_kernels_up_to_bits) {
      accumulator.push_back(Times(Times(Number(weight.largest_sum / limit(target.accumulator_bits)), x[input]), scale, -1));
      rules.push_back(std::move(accumulator));
    }
    std::erase_if(rules, [&](const std::vector<gp::Term>& rule) {
      double most = 0;
      for (const gp::Term& term : rule) most += std::exp(LogLargest(term));
      return most <= 1;
    });
    if (!rules.empty()) ruled[tensor] = ruled[input] = true;
  }

  const double factor = bits.size() == 1 ? widest.error : weight.factor;
  const double power = bits.size() == 1 ? 0 : weight.power;
  if (ruled[tensor]) extent[tensor] = Bounded(1, INFINITY);
  for (std::vector<gp::Term>& rule : rules) {
    for (gp::Term& term : rule) term = Times(term, extent[tensor], -1);
    program.inequalities.push_back(std::move(rule));
  }
  // Even where no error was seen, a stretch needs a price, or nothing would hold it down.
  if (factor > 0 || ruled[tensor]) {
    errors[tensor] = {Times(Times(Number(std::max(factor, 1e-12 * ruled[tensor])), x[tensor], -power), extent[tensor], 2)};
  }
  least_errors[tensor] = factor * std::exp2(-power * bits.back());
}

}  // namespace quantplan
