#include "tests/plan/gguf_profile.h"

#include <cmath>
#include <format>
#include <random>

#include "src/quantize/block_types.h"

namespace quantplan {

Profile RandomGgufProfile(unsigned seed, int blocks, const std::vector<int64_t>& row_lengths) {
  std::mt19937 random(seed);
  const auto between = [&](double least, double most) {
    return least * std::pow(most / least, std::generate_canonical<double, 32>(random));
  };
  Profile profile{
      .key = {.model_hash = "model",
              .data_hash = "data",
              .target = "gguf",
              .metric = Metric::kKl,
              .context = 64},
      .conversion = {true, 1, 1, 1},
      .structure = {.other_constant_bytes = 100, .graph_bytes = 1024, .gguf_alignment = 32}};
  Structure& structure = profile.structure;
  for (int block = 0; block < blocks; ++block) {
    for (int kind = 0; kind < std::ssize(row_lengths); ++kind) {
      const int l = static_cast<int>(structure.layers.size());
      const std::string name = std::format("blk.{}.kind{}", block, kind);
      const std::string input = name + ".input";
      // An odd number of rows leaves some types in need of padding.
      const Shape shape = {301 + 194 * kind, row_lengths[kind]};
      structure.weights.push_back(
          {.name = name + ".weight", .shape = shape, .layers = {l}, .source_bits = 16});
      structure.layers.push_back(
          {.name = name, .op = "Gemm", .weight = l, .input = input, .input_grid = l, .macs = 1});
      structure.grids.push_back({{input}});
      structure.activations.push_back({input, {shape[1]}, shape[1], l});
      structure.steps.push_back({.nodes = {name}, .ops = {"Gemm"}, .layer = l});
      structure.live.push_back({l});
      profile.largest_biases.push_back(0);
      profile.grids.emplace_back();

      WeightProfile& weight = profile.weights.emplace_back();
      weight.factor = between(0.1, 10);
      for (const NumberFormat& type : BlockFormats()) {
        if (shape[1] % type.block_size != 0) continue;
        const double error = weight.factor * std::exp2(-2 * type.stored_bits()) * between(0.6, 1.6);
        weight.widths.push_back({type.bits, error, RoundingMethod::kCompensated, {}, type.name});
      }
    }
  }
  return profile;
}

}  // namespace quantplan
