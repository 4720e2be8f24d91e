#include "src/measure/channel_ranges.h"

#include <algorithm>
#include <cmath>

namespace quantplan {
namespace {

// Of 4, 8 and 16, this did best on two small classifiers, though by little.
constexpr double kNormPower = 8;
// A row couples all its variables in the solver's factor. In a large program, a long one is summed
// in parts, which hold the same few channels in every row. That halves ResNet-50's iterations'
// time.
constexpr size_t kManyGroups = 4096;
constexpr size_t kTermsPerPart = 16;
constexpr double kLeastMagnitude = 1e-30;  // Stands for zero, which has no logarithm.

float ToNormPower(float value) {
  value *= value;
  value *= value;
  return value * value;
}

}  // namespace

gp::Program FactorProgram::Pruned(const gp::Term& objective, std::vector<Posynomial> limits) const {
  gp::Program program{
      static_cast<int>(about_.size() + sums_.size()), {objective}, std::move(limits)};
  std::vector<bool> used(program.variable_count);
  const auto use = [&](const Posynomial& terms) {
    for (const gp::Term& term : terms) {
      for (const gp::Power& power : term.powers) used[power.variable] = true;
    }
  };
  use(program.objective);
  std::ranges::for_each(program.inequalities, use);
  for (size_t s = sums_.size(); s-- > 0;) {
    if (used[about_.size() + s]) use(program.inequalities.emplace_back(sums_[s]));
  }
  return program;
}

bool FactorProgram::IsLarge() const { return about_.size() > kManyGroups; }

gp::Term FactorProgram::Factor(const std::vector<int>& groups, int64_t channel) const {
  if (groups.empty() || groups[channel] == kNone) return {};
  return {std::log(about_[groups[channel]]), {{groups[channel], 1}}};
}

gp::Term FactorProgram::Sum(Posynomial terms) {
  std::erase_if(terms, [](const gp::Term& term) { return !std::isfinite(term.log_coefficient); });
  if (terms.empty()) return Number(kLeastMagnitude);
  if (IsLarge() && terms.size() > 2 * kTermsPerPart) {
    Posynomial parts;
    for (size_t first = 0; first < terms.size(); first += kTermsPerPart) {
      const size_t end = std::min(first + kTermsPerPart, terms.size());
      parts.push_back(Sum({terms.begin() + first, terms.begin() + end}));
    }
    return Sum(std::move(parts));
  }
  const double top = std::ranges::max(terms, {}, &gp::Term::log_coefficient).log_coefficient;
  double total = 0;
  for (const gp::Term& term : terms) total += std::exp(term.log_coefficient - top);
  gp::Term sum{top + std::log(total), terms[0].powers};
  const auto is_alike = [&](const gp::Term& term) {
    const auto parts = [](const gp::Power& p) { return std::pair(p.variable, p.exponent); };
    return std::ranges::equal(term.powers, sum.powers, {}, parts, parts);
  };
  if (std::ranges::all_of(terms, is_alike)) return sum;
  sum.powers = {{static_cast<int>(about_.size() + sums_.size()), 1}};
  for (gp::Term& term : terms) term = Times(std::move(term), sum, -1);
  sums_.push_back(std::move(terms));
  return sum;
}

gp::Term FactorProgram::Largest(Posynomial terms) {
  double top = std::log(kLeastMagnitude);
  for (gp::Term& term : terms) {
    top = std::max(top, term.log_coefficient);
    term = Times({}, term, kNormPower);
  }
  gp::Term largest = Times({}, Sum(std::move(terms)), 1 / kNormPower);
  largest.log_coefficient = top;
  return largest;
}

gp::Term GridRange(const Grid& grid, const ChannelGroups& groups,
                   const ChannelStatistics& statistics, bool symmetric, FactorProgram& program) {
  Posynomial above, below;
  for (const std::string& name : grid.Rounded()) {
    const TensorChannels& tensor = statistics.tensors.at(name);
    for (size_t c = 0; c < tensor.above.size(); ++c) {
      const gp::Term factor = program.Factor(groups.Of(name), c);
      if (tensor.above[c] > 0) above.push_back(Times(Number(tensor.above[c]), factor, -1));
      if (tensor.below[c] > 0) below.push_back(Times(Number(tensor.below[c]), factor, -1));
    }
  }
  if (below.empty()) return program.Largest(above);
  if (!symmetric) return program.Sum({program.Largest(above), program.Largest(below)});
  above.insert(above.end(), below.begin(), below.end());
  return Times(Number(2), program.Largest(above));
}

WeightRanges::WeightRanges(const AnalyzedModel& analyzed, const ChannelGroups& groups, int layer)
    : blocks(analyzed.NodeOf(analyzed.structure.layers[layer]),
             analyzed.structure.weights[analyzed.structure.layers[layer].weight]),
      sides(groups.layers[layer]),
      peaks_(blocks.count * blocks.outputs, blocks.inputs) {
  const Weight& weight = analyzed.structure.weights[analyzed.structure.layers[layer].weight];
  values_ = analyzed.model.constants.at(weight.name);
  blocks.ForEach(values_, [&](int64_t output, int64_t input, std::span<const float> taps) {
    float& peak = peaks_(output, input % blocks.inputs);
    for (const float tap : taps) peak = std::max(peak, std::abs(tap));
  });
}

std::vector<float> WeightRanges::InputFactors(const FactorProgram& program) const {
  std::vector<float> factors(blocks.count * blocks.inputs);
  for (size_t c = 0; c < factors.size(); ++c)
    factors[c] = static_cast<float>(ValueNow(program.Factor(sides.inputs, c)));
  return factors;
}

// Each row's norm grows by (sum_c share_oc t_c^8)^(1/8) when the factors change by t. By Jensen's
// inequality, the weighted mean of the squares is at most that of one row with the mean shares, and
// the two agree to first order at t = 1. So all rows of a block are given that one's growth.
Posynomial WeightRanges::OfEachOutput(const std::vector<double>& sensitivity,
                                      FactorProgram& program) const {
  const std::vector<float> factors = InputFactors(program);
  Posynomial ranges;
  std::vector<float> row(blocks.inputs);
  for (int64_t first = 0; first < peaks_.rows; first += blocks.outputs) {
    const int64_t first_input = InputOf(first, 0);
    std::vector<double> shares(blocks.inputs);
    for (int64_t o = first; o < first + blocks.outputs; ++o) {
      for (int64_t c = 0; c < blocks.inputs; ++c) row[c] = peaks_(o, c) * factors[first_input + c];
      const float largest = std::max<float>(LargestMagnitude(row), kLeastMagnitude);
      ranges.push_back(Number(largest));
      for (float& value : row) value = ToNormPower(std::max(value / largest, 1e-4F));
      const double weight = sensitivity[o] * largest * largest / quantplan::Sum(row);
      for (int64_t c = 0; c < blocks.inputs; ++c) shares[c] += weight * row[c];
    }
    Posynomial norm;
    for (int64_t c = 0; c < blocks.inputs; ++c) {
      const gp::Term change{0, program.Factor(sides.inputs, first_input + c).powers};
      norm.push_back(Times(Number(shares[c]), change, kNormPower));
    }
    const gp::Term growth{0, program.Sum(std::move(norm)).powers};
    for (int64_t o = first; o < first + blocks.outputs; ++o)
      ranges[o] = Times(ranges[o], growth, 1 / kNormPower);
  }
  return ranges;
}

Posynomial WeightRanges::SumsOfMagnitudes(FactorProgram& program) const {
  const std::vector<float> factors = InputFactors(program);
  std::vector<float> of_output(peaks_.rows, kLeastMagnitude), of_input(factors.size());
  blocks.ForEach(values_, [&](int64_t output, int64_t input, std::span<const float> taps) {
    float sum = 0;
    for (const float tap : taps) sum += std::abs(tap);
    of_output[output] += sum * factors[input];
    of_input[input] += sum;
  });
  Posynomial sums;
  for (int64_t first = 0; first < peaks_.rows; first += blocks.outputs) {
    Posynomial total;
    for (int64_t c = InputOf(first, 0); c < InputOf(first, blocks.inputs); ++c)
      total.push_back(Times(Number(of_input[c]), program.Factor(sides.inputs, c)));
    const gp::Term growth{0, program.Sum(std::move(total)).powers};
    for (int64_t o = first; o < first + blocks.outputs; ++o)
      sums.push_back(Times(Number(of_output[o]), growth));
  }
  return sums;
}

gp::Term WeightRanges::OfAll(FactorProgram& program) {
  const std::vector<float> factors = InputFactors(program);
  std::vector<std::pair<double, int64_t>> of_input(factors.size(), {-1, 0});  // And in which row.
  for (int64_t o = 0; o < peaks_.rows; ++o) {
    const double divisor = ValueNow(program.Factor(sides.outputs, o));
    std::pair<double, int64_t> of_output(-1, 0);
    for (int64_t column = 0; column < blocks.inputs; ++column) {
      const int64_t c = InputOf(o, column);
      const double magnitude = peaks_(o, column) * factors[c] / divisor;
      of_output = std::max(of_output, {magnitude, column});
      of_input[c] = std::max(of_input[c], {magnitude, o});
    }
    largest_.emplace(o, of_output.second);
  }
  for (int64_t c = 0; c < std::ssize(of_input); ++c)
    largest_.emplace(of_input[c].second, c % blocks.inputs);
  Posynomial magnitudes, by_input, by_output;
  for (const auto& [o, column] : largest_) {
    const gp::Term read = program.Factor(sides.inputs, InputOf(o, column));
    const gp::Term written = Times({}, program.Factor(sides.outputs, o), -1);
    magnitudes.push_back(Times(Times(Number(peaks_(o, column)), read), written));
    const gp::Term now{magnitudes.back().log_coefficient, {}};
    by_input.push_back(Times(now, {0, read.powers}, 2));
    by_output.push_back(Times(now, {0, written.powers}, 2));
  }
  if (!program.IsLarge() || blocks.inputs == 1) return program.Largest(std::move(magnitudes));
  // Terms that pair inputs with outputs would fill a large program's factor. By Cauchy and Schwarz,
  // the norm is at most the geometric mean of two that each have one side, with twice the power.
  std::ranges::stable_sort(by_input, {}, [](const gp::Term& term) {
    return term.powers.empty() ? kNone : term.powers[0].variable;
  });
  return Times({}, Times(program.Largest(by_input), program.Largest(by_output)), 0.5);
}

}  // namespace quantplan
