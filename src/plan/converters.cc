#include "src/plan/converters.h"

#include <cmath>
#include <numbers>

#include "solver/solve.h"
#include "src/base/errors.h"
#include "src/plan/error_program.h"
#include "src/plan/search.h"

namespace quantplan {
namespace {

struct Ranges {
  std::vector<std::vector<double>> of_layers;
  double elasticity = 0;
};

// The geometric program: each tile has a range c, and each layer one x = 2^bits, which is free
// within the mean unless `bits` fixes it.
Ranges Solve(const Profile& profile, double mean_bits, const std::vector<int>& bits) {
  ErrorProgram base({}, {}, {});
  double conversions = 0;
  for (const ConverterProfile& layer : profile.converters)
    conversions += static_cast<double>(layer.conversions);
  gp::Term mean = Number(std::exp2(-mean_bits - 1e-3));
  std::vector<std::vector<gp::Term>> ranges;
  for (size_t l = 0; const ConverterProfile& layer : profile.converters) {
    const std::vector<GridWidth>& widths = layer.tiles[0].widths;
    const gp::Term x =
        bits.empty() ? base.Bounded(std::exp2(widths.front().bits), std::exp2(widths.back().bits))
                     : Number(std::exp2(bits[l]));
    mean = Times(mean, x, static_cast<double>(layer.conversions) / conversions);
    ranges.emplace_back();
    for (const GridProfile& tile : layer.tiles) {
      const ErrorModel& model = bits.empty() ? tile.model : FindWidth(tile, bits[l])->model;
      const gp::Term& c = ranges[l].emplace_back(
          base.Bounded(model.rounding > 0 ? model.least : model.most, model.most));
      // With the widths fixed the tiles are independent, and each is weighted to matter equally.
      const double unit = bits.empty() ? 1 : FindWidth(tile, bits[l])->error;
      std::vector<gp::Term>& terms = base.program.objective;
      if (model.rounding > 0)
        terms.push_back(Times(Number(model.rounding / unit), Times(c, x, -1), 2));
      if (model.clipping > 0) {
        terms.push_back(Times(Number(model.clipping / unit), Times(c, Number(model.reference), -1),
                              -model.power));
      }
    }
    ++l;
  }
  if (!mean.powers.empty()) base.program.inequalities.push_back({mean});
  gp::Summary summary;
  if (base.program.variable_count > 0 && !base.program.objective.empty()) {
    summary = gp::Solve(base.program);
    if (summary.status != gp::Status::kOptimal)
      throw std::runtime_error("the program for the converters has no optimum");
  }
  Ranges result;
  if (!mean.powers.empty() && !summary.duals.empty())
    result.elasticity = -summary.duals.back() * std::numbers::ln2 * mean_bits;
  for (size_t l = 0; !bits.empty() && l < ranges.size(); ++l) {
    result.of_layers.emplace_back();
    for (const gp::Term& c : ranges[l])
      result.of_layers[l].push_back(std::exp(LogValue(c, summary.log_x)));
  }
  return result;
}

}  // namespace

Converters PlanConverters(const Profile& profile, double mean_bits) {
  if (profile.converters.empty()) return {};
  AllocationProblem problem;
  Row errors, bit_count;
  double conversions = 0;
  for (int l = 0; const ConverterProfile& layer : profile.converters) {
    conversions += static_cast<double>(layer.conversions);
    problem.bits.emplace_back();
    errors.entries.emplace_back(l);
    bit_count.entries.emplace_back(l);
    for (const GridWidth& width : layer.tiles[0].widths) {
      problem.bits[l].push_back(width.bits);
      bit_count.entries[l].costs.push_back(static_cast<double>(layer.conversions * width.bits));
      double& error = errors.entries[l].costs.emplace_back();
      for (const GridProfile& tile : layer.tiles) {
        if (!FindWidth(tile, width.bits))
          throw InputError("the profile is damaged: bad converters");
        error += FindWidth(tile, width.bits)->error;
      }
    }
    ++l;
  }
  const std::optional<Found> found =
      SearchKnapsack(problem, errors, {bit_count, std::floor(mean_bits * conversions + 1e-6)});
  if (!found) throw InputError("the profile has no converters as narrow as {} bits", mean_bits);
  const std::vector<int> bits = problem.BitsOf(found->choice);
  const Ranges ranges = Solve(profile, mean_bits, bits);
  Converters result{
      {}, problem.Value(errors, found->choice), Solve(profile, mean_bits, {}).elasticity};
  for (size_t l = 0; const ConverterProfile& layer : profile.converters) {
    ConverterPlan& plan =
        result.layers.emplace_back(layer.layer, bits[l], layer.conversions,
                                   errors.entries[l].costs[found->choice[l]], layer.row_tiles);
    for (size_t t = 0; const GridProfile& tile : layer.tiles) {
      plan.scales.push_back(tile.GridFor(ConverterTarget(), {.signed_storage = true}, bits[l],
                                         ranges.of_layers[l][t++])
                                .scale);
    }
    ++l;
  }
  return result;
}

}  // namespace quantplan
