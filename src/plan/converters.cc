#include "src/plan/converters.h"

#include <cmath>
#include <numbers>

#include "solver/discrete/search.h"
#include "solver/solve.h"
#include "src/base/errors.h"
#include "src/plan/error_program.h"

namespace quantplan {
namespace {

// From the geometric program in which each tile has a range c, and each layer one x = 2^bits that
// is free within the mean.
double ElasticityOfMean(const Profile& profile, double mean_bits, double conversions) {
  ErrorProgram base({}, {}, {});
  std::vector<gp::Term>& error = base.program.objective;
  gp::Term mean = Number(std::exp2(-mean_bits - 1e-3));  // The slack leaves it an interior.
  for (const ConverterProfile& layer : profile.converters) {
    const std::vector<GridWidth>& widths = layer.tiles[0].widths;
    const gp::Term x = base.Bounded(std::exp2(widths.front().bits), std::exp2(widths.back().bits));
    mean = Times(mean, x, static_cast<double>(layer.conversions) / conversions);
    for (const GridProfile& tile : layer.tiles) {
      const auto& [rounding, clipping, power, reference, least, most] = tile.model;
      const gp::Term c = base.Bounded(rounding > 0 ? least : most, most);
      if (rounding > 0) error.push_back(Times(Number(rounding), Times(c, x, -1), 2));
      if (clipping > 0)
        error.push_back(Times(Number(clipping), Times(c, Number(reference), -1), -power));
    }
  }
  if (mean.powers.empty() || error.empty()) return 0;
  base.program.inequalities.push_back({mean});
  const gp::Summary summary = gp::Solve(base.program);
  if (summary.status != gp::Status::kOptimal)
    throw std::runtime_error("the program for the converters has no optimum");
  return -summary.duals.back() * std::numbers::ln2 * mean_bits;
}

double ErrorOfTiles(const ConverterProfile& layer, int bits) {
  double error = 0;
  for (const GridProfile& tile : layer.tiles) {
    if (!FindWidth(tile, bits)) throw InputError("the profile is damaged: bad converters");
    error += FindWidth(tile, bits)->error;
  }
  return error;
}

}  // namespace

Converters PlanConverters(const Profile& profile, const Target& target, double mean_bits) {
  if (profile.converters.empty()) return {};
  AllocationProblem problem;
  Row errors, bit_count;
  double conversions = 0;
  for (int l = 0; const ConverterProfile& layer : profile.converters) {
    conversions += static_cast<double>(layer.conversions);
    const TensorId id = {TensorId::kConverter, l++};
    std::vector<NumberFormat> formats;
    for (const GridWidth& width : layer.tiles[0].widths)
      formats.push_back(FormatOfWidth(width.bits));
    problem.Add(id, formats);
    problem.Charge(errors, id, [&](const NumberFormat& f) { return ErrorOfTiles(layer, f.bits); });
    problem.Charge(bit_count, id,
                   [&](const NumberFormat& f) { return layer.conversions * f.bits; });
  }
  const std::optional<discrete::Found> found =
      SearchKnapsack(problem, errors, {bit_count, std::floor(mean_bits * conversions + 1e-6)});
  if (!found) throw InputError("the profile has no converters as narrow as {} bits", mean_bits);

  Converters result{
      {}, errors.Value(found->choice), ElasticityOfMean(profile, mean_bits, conversions)};
  for (const auto& [id, format] : problem.AllocationOf(found->choice)) {
    const ConverterProfile& layer = profile.converters[id.index];
    ConverterPlan& plan = result.layers.emplace_back(
        layer.layer, format.bits, layer.conversions, ErrorOfTiles(layer, format.bits),
        layer.row_tiles, target.tiles.rows, target.tiles.columns);
    // With the widths fixed the tiles are independent, and each one's best range has a closed form.
    for (const GridProfile& tile : layer.tiles) {
      const double range = FindWidth(tile, format.bits)->model.BestRange(format.bits);
      plan.scales.push_back(
          tile.GridFor(ConverterTarget(), {.signed_storage = true}, format.bits, range).scale);
    }
  }
  return result;
}

}  // namespace quantplan
