#include "src/plan/error_program.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"

namespace quantplan {
namespace {

// Rounding moves each weight by up to half a step, so the rules keep a little in hand.
constexpr double kRuleMargin = 0.98;
// Scales can still grow after the program: by symmetry, and by the search in compensated rounding.
constexpr double kMultiplierMargin = 0.25;

constexpr ErrorProgram::Roles kLevelRoles = {"levels", "narrowest", "widest"};
constexpr ErrorProgram::Roles kRangeRoles = {"range", "least_range", "most_range"};
constexpr ErrorProgram::Roles kStretchRoles = {"stretch", "least_stretch"};

// Whether an output's range may have to be wider than any that was measured.
bool MultiplierCanBind(const Profile& profile, const Target& target) {
  return target.most_multiplier > 0 &&
         std::ranges::any_of(profile.structure.layers, [&](const Layer& layer) {
           if (layer.output_grid == kNone) return false;
           const GridWidth& input = profile.grids[layer.input_grid].widths.front();
           const GridWidth& output = profile.grids[layer.output_grid].widths.back();
           return std::ranges::max(profile.weights[layer.weight].widths[0].scales) *
                      input.model.most / output.model.least * std::exp2(output.bits - input.bits) >
                  kMultiplierMargin * target.most_multiplier;
         });
}

// Only a wider output lowers a multiplier. Any other grid stays within its measured ranges: one
// that holds whole numbers exactly has no error to hold it down, and would drift off them.
bool CanLowerMultiplier(const Structure& structure, int grid) {
  return structure.grids[grid].fixed.empty() &&
         std::ranges::count(structure.layers, grid, &Layer::output_grid) > 0;
}

}  // namespace

gp::Term ErrorProgram::Bounded(double least, double most, const Roles& roles, TensorId tensor) {
  if (most <= least * (1 + 1e-9)) return Number(least);
  gp::Term variable{0, {{program.variable_count++, 1}}};
  log_bounds_.emplace_back(std::log(least), std::log(most));
  program.inequalities.push_back({Times(Number(least), variable, -1)});
  variable_labels.push_back({roles.variable, tensor});
  row_labels.push_back({roles.least, tensor});
  if (std::isinf(most)) return variable;
  program.inequalities.push_back({Times(Number(1 / most), variable)});
  row_labels.push_back({roles.most, tensor});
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
                           const AllocationProblem& problem)
    : extent(problem.tensors.size()),
      errors(extent.size()),
      least_errors(extent.size()),
      ruled(extent.size()) {
  for (size_t t = 0; const auto& formats : problem.options) {
    x.push_back(Bounded(std::exp2(formats.front().stored_bits()),
                        std::exp2(formats.back().stored_bits()), kLevelRoles,
                        problem.tensors[t++]));
  }
  const bool may_widen = MultiplierCanBind(profile, target);
  for (size_t t = x.size(); t-- > 0;) {  // Grids first: the weights' rules refer to them.
    const TensorId id = problem.tensors[t];
    if (problem.options[t][0].is_float()) continue;
    if (problem.options[t][0].block_type) {
      AddWeightInBlocks(profile, problem, t);
    } else if (id.is_weight()) {
      AddWeight(profile, target, problem, t);
    } else {
      AddGrid(profile, problem, t, may_widen && CanLowerMultiplier(profile.structure, id.index));
    }
    const auto is_finite = [](const gp::Term& term) { return std::isfinite(term.log_coefficient); };
    if (!std::ranges::all_of(errors[t], is_finite)) {
      throw InputError("rounding '{}' has no finite error: the model's values overflow float32",
                       profile.structure.NameOf(id));
    }
  }
}

void ErrorProgram::AddGrid(const Profile& profile, const AllocationProblem& problem, size_t tensor,
                           bool may_widen) {
  const TensorId id = problem.tensors[tensor];
  const GridProfile& grid = profile.grids[id.index];
  const std::vector<NumberFormat>& formats = problem.options[tensor];
  const int bits = formats.back().bits;
  const ErrorModel& model = formats.size() == 1 ? FindWidth(grid, bits)->model : grid.model;
  const bool matters = model.rounding > 0;
  const gp::Term& c = extent[tensor] = Bounded(matters ? model.least : model.most,
                                               may_widen ? INFINITY : model.most, kRangeRoles, id);
  if (matters || may_widen) {
    double rounding = matters ? model.rounding : 1e-12 * std::pow(model.most, -2);
    // The fit says nothing past the widest range that was tried, so only a rule may lead there.
    const double fall =
        model.power * model.clipping * std::pow(model.most / model.reference, -model.power);
    if (may_widen)
      rounding = std::max(rounding, fall / 2 * std::pow(std::exp2(bits) / model.most, 2));
    errors[tensor].push_back(Times(Number(rounding), ScaleOf(tensor), 2));
  }
  ruled[tensor] = may_widen;
  if (model.clipping > 0) {
    errors[tensor].push_back(
        Times(Number(model.clipping), Times(c, Number(model.reference), -1), -model.power));
  }
  least_errors[tensor] = model.At(model.BestRange(bits), bits);
}

// Blocks hold their own scales, so no rule of the target can bind on them.
void ErrorProgram::AddWeightInBlocks(const Profile& profile, const AllocationProblem& problem,
                                     size_t tensor) {
  const TensorId id = problem.tensors[tensor];
  const std::vector<NumberFormat>& types = problem.options[tensor];
  const WeightProfile& weight = profile.weights[id.index];
  const bool is_fixed = types.size() == 1;
  const double factor = is_fixed ? ErrorOf(profile, id, types[0]) : weight.factor;
  const double power = is_fixed ? 0 : weight.power;
  if (factor > 0) errors[tensor] = {Times(Number(factor), x[tensor], -power)};
  least_errors[tensor] = factor * std::exp2(-power * types.back().stored_bits());
}

// The rules are stated for the coarsest channel's scale. A finer channel that would break one has
// its own scale raised later, at no cost to the others.
void ErrorProgram::AddWeight(const Profile& profile, const Target& target,
                             const AllocationProblem& problem, size_t tensor) {
  const int w = problem.tensors[tensor].index;
  const WeightProfile& weight = profile.weights[w];
  const std::vector<NumberFormat>& formats = problem.options[tensor];
  const int bits = formats.back().bits;
  const WeightWidth& widest = *FindWidth(weight, formats.back());
  const gp::Term levels = Times(x[tensor], Number(std::exp2(bits)), -1);
  const gp::Term scale = Times(Number(std::ranges::max(widest.scales)), levels, -1);

  struct Pending {
    const char* name;
    int layer;
    std::vector<gp::Term> terms;
    double power = -1;  // Of the stretch.
  };
  std::vector<Pending> pending;
  const Structure& structure = profile.structure;
  for (const int l : structure.weights[w].layers) {
    const Layer& layer = structure.layers[l];
    const size_t input = problem.PositionOf({TensorId::kGrid, layer.input_grid});
    // Blocks are scaled before they are summed, so no integer accumulator holds a channel.
    if (formats.back().block_size > 0 || problem.options[input][0].is_float()) continue;
    const int input_bits = problem.levels[input].back();
    // Keeps the rule sum(terms) <= limit, unless it holds wherever the variables are.
    const auto add = [&](const char* name, const std::vector<gp::Term>& terms, double limit,
                         size_t grid, double power = -1) {
      Pending rule{name, l, {}, power};
      double most = 0;
      for (const gp::Term& term : terms)
        most += std::exp(LogLargest(rule.terms.emplace_back(Times(term, Number(limit), -1))));
      if (most <= 1) return;
      pending.push_back(std::move(rule));
      ruled[tensor] = ruled[input] = ruled[grid] = true;
    };
    const auto limit = [](int width) { return kRuleMargin * std::exp2(width - 1); };
    const gp::Term unit = Times(ScaleOf(input), scale);
    std::vector<gp::Term> accumulator;
    if (const double bias = profile.largest_biases[l];
        bias > 0 && layer.bias_in_accumulator && target.bias == Target::Bias::kAccumulator) {
      accumulator = {Times(Number(bias), unit, -1)};
      add("bias", accumulator, limit(target.BiasBits(input_bits)), input);
    }
    if (weight.largest_sum > 0) {
      const gp::Term sum = Times(Number(weight.largest_sum), scale, -1);
      accumulator.push_back(Times(sum, x[input]));
      if (const int width = target.AccumulatorBits(bits, input_bits); width > 0) {
        add("accumulator", accumulator, limit(width), input);
      }
      if (target.most_weight_sum > 0)
        add("weight_sum", {sum}, kRuleMargin * static_cast<double>(target.most_weight_sum), input);
    }
    const size_t output = problem.PositionOf({TensorId::kGrid, layer.output_grid});
    if (layer.output_grid == kNone || problem.options[output][0].is_float()) continue;
    const gp::Term multiplier = Times(unit, ScaleOf(output), -1);
    if (target.least_multiplier > 0)
      add("multiplier", {Times({}, multiplier, -1)}, 1 / target.least_multiplier, output);
    if (output != input && !extent[output].powers.empty() &&
        std::isinf(log_bounds_[extent[output].powers[0].variable].second)) {
      add("multiplier", {multiplier}, kMultiplierMargin * target.most_multiplier, output, 1);
    }
  }
  const double factor = formats.size() == 1 ? widest.error : weight.factor;
  const double power = formats.size() == 1 ? 0 : weight.power;
  if (ruled[tensor]) extent[tensor] = Bounded(1, INFINITY, kStretchRoles, problem.tensors[tensor]);
  for (Pending& rule : pending) {
    for (gp::Term& term : rule.terms) term = Times(term, extent[tensor], rule.power);
    rules.push_back({rule.name, rule.layer, program.inequalities.size()});
    program.inequalities.push_back(std::move(rule.terms));
    row_labels.push_back({.role = rule.name, .layer = rule.layer});
  }
  // Even where no error was seen, a stretch needs a price, or nothing would hold it down.
  if (factor > 0 || ruled[tensor]) {
    errors[tensor] = {
        Times(Times(Number(std::max(factor, 1e-12 * ruled[tensor])), x[tensor], -power),
              extent[tensor], 2)};
  }
  least_errors[tensor] = factor * std::exp2(-power * bits);
}

}  // namespace quantplan
