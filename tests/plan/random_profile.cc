#include "tests/plan/random_profile.h"

#include <cmath>
#include <random>

namespace quantplan {

Profile RandomProfile(unsigned seed, int layers, const std::vector<int>& widths) {
  std::mt19937 random(seed);
  const auto between = [&](double least, double most) {
    return least * std::pow(most / least, std::generate_canonical<double, 32>(random));
  };
  Profile profile{{.model_hash = "model", .data_hash = "data", .target = "generic"}};
  Structure& structure = profile.structure;
  for (int l = 0; l < layers; ++l) {
    const std::string id = std::to_string(l);
    const auto elements = static_cast<int64_t>(between(50, 900));
    structure.weights.push_back({"w" + id, {4, static_cast<int64_t>(between(10, 200))}, 0, {l}});
    structure.layers.push_back({.name = "layer" + id,
                                .op = "Conv",
                                .weight = l,
                                .input = "x" + id,
                                .input_grid = l,
                                .macs = static_cast<int64_t>(between(1e3, 1e5))});
    structure.grids.push_back({{"x" + id}});
    structure.activations.push_back({"x" + id, {elements}, elements, l});
    structure.steps.push_back({.nodes = {"layer" + id}, .layer = l});
    structure.live.push_back(l == 0 ? std::vector{0} : std::vector{l - 1, l});
    profile.largest_biases.push_back(0);

    WeightProfile& weight = profile.weights.emplace_back(1, 10);
    weight.factor = between(0.1, 10);
    GridProfile& grid = profile.grids.emplace_back(0, 8);
    grid.model = {between(0.01, 1), between(1e-4, 1e-3), between(3, 6), 4, 1, 8};
    for (const int bits : widths) {
      // Measured errors stray from the fitted law, so the whole widths are not its rounding.
      const double error = weight.factor * std::exp2(-2 * bits) * between(0.6, 1.6);
      weight.widths.push_back(
          {bits, error, {}, std::vector(4, std::exp2f(1.0F - bits)), FormatOfWidth(bits).name});
      grid.widths.push_back({bits, grid.model.At(grid.model.BestRange(bits), bits), grid.model});
    }
  }
  return profile;
}

}  // namespace quantplan
