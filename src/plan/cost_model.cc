#include "src/plan/cost_model.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/quantize/round_weights.h"

namespace quantplan {
namespace {

constexpr int kScaleBytes = 4;  // A float32.
constexpr int kBiasBytes = 4;   // An int32 or a float32.

std::vector<Row> PackedWeightRows(const CostModel& model, const AllocationProblem& problem) {
  Row row;
  for (int w = 0; const Weight& weight : model.structure.weights) {
    problem.Charge(row, {TensorId::kWeight, w++}, [&](const NumberFormat& format) {
      return format.Bytes(weight.stored_elements());
    });
  }
  return {row};
}

// What is stored beside a weight's values: its layers' biases, its scales and its zero points.
int64_t SideBytes(const CostModel& model, const AllocationProblem& problem, const Weight& weight,
                  const NumberFormat& format) {
  const auto& [structure, target] = model;
  int64_t biases = 0, integer_biases = 0;
  for (const int l : weight.layers) {
    const Layer& layer = structure.layers[l];
    const int input = problem.PositionOf({TensorId::kGrid, layer.input_grid});
    biases += !layer.bias.empty();
    integer_biases += layer.bias_in_accumulator && !problem.options[input][0].is_float();
  }
  const int64_t channels = RoundUp(weight.channels(), target.padding.output_channels);
  if (format.is_float()) return biases * kBiasBytes * channels;
  if (target.channel_bytes > 0) return target.channel_bytes * channels;

  int64_t per_scale = kScaleBytes;
  if (target.stores_implied_constants && format.block_size == 0) {
    const bool has_zero_points =
        (!weight.layers.empty() &&
         structure.layers[weight.layers[0]].NeedsZeroPoints(format.bits)) ||
        (target.unsigned_weights && weight.SaturatesIfSigned(format.bits, 0));
    per_scale += integer_biases * kScaleBytes + has_zero_points;
  }
  const int bias_bytes =
      target.bias == Target::Bias::kOwnScale ? (target.bias_bits + 7) / 8 : kBiasBytes;
  return biases * bias_bytes * channels +
         RoundingFor(target, weight, format).ScaleCount(weight) * per_scale;
}

std::vector<Row> ConstantRows(const CostModel& model, const AllocationProblem& problem) {
  Row row{static_cast<double>(model.structure.other_constant_bytes)};
  for (const TensorId id : problem.tensors) {
    problem.Charge(row, id, [&](const NumberFormat& format) {
      // A grid stores a scale and a zero point.
      if (!id.is_weight()) return format.is_float() ? 0 : kScaleBytes + format.Bytes(1);
      const Weight& weight = model.structure.weights[id.index];
      return format.Bytes(weight.stored_elements()) + SideBytes(model, problem, weight, format);
    });
  }
  return {row};
}

// The bytes of these activations together.
Row MemoryRow(const Structure& structure, const std::vector<int>& activations, int alignment,
              const AllocationProblem& problem) {
  const auto bytes = [&](int a, const NumberFormat& format) {
    return RoundUp(format.Bytes(structure.activations[a].elements), alignment);
  };
  Row row;
  std::map<int, std::vector<int>> by_grid;
  for (const int a : activations) {
    const Activation& activation = structure.activations[a];
    if (activation.grid != kNone) {
      by_grid[activation.grid].push_back(a);
    } else {
      row.fixed += static_cast<double>(bytes(a, {activation.type_bits}));
    }
  }
  for (const auto& [grid, members] : by_grid) {
    problem.Charge(row, {TensorId::kGrid, grid}, [&](const NumberFormat& format) {
      int64_t sum = 0;
      for (const int a : members) sum += bytes(a, format);
      return sum;
    });
  }
  return row;
}

std::vector<Row> LiveMemoryRows(const CostModel& model, const AllocationProblem& problem) {
  std::vector<Row> rows;
  rows.reserve(model.structure.live.size());
  for (const std::vector<int>& live : model.structure.live)
    rows.push_back(MemoryRow(model.structure, live, model.target.alignment, problem));
  return rows;
}

std::vector<Row> TrafficRows(const CostModel& model, const AllocationProblem& problem) {
  std::vector<int> stored;
  for (int a = 0; a < std::ssize(model.structure.activations); ++a) {
    if (model.structure.activations[a].view_of == kNone) stored.push_back(a);
  }
  return {MemoryRow(model.structure, stored, 1, problem)};
}

std::vector<Row> BitOperationRows(const CostModel& model, const AllocationProblem& problem) {
  Row row;
  for (const Layer& layer : model.structure.layers) {
    problem.Charge(row, {TensorId::kWeight, layer.weight}, {TensorId::kGrid, layer.input_grid},
                   [&](const NumberFormat& weight, const NumberFormat& input) {
                     return static_cast<double>(layer.macs) * weight.bits * input.bits;
                   });
  }
  return {row};
}

constexpr auto kSizes = std::to_array<Size>({
    {kWeights, "weight_bytes", "Weight bytes", "bytes",
     "Packed weights: 40KiB, 1.5MB, 38680, or 50% of their size at 8 bits", PackedWeightRows},
    {kFlash, "flash_bytes", "Flash bytes", "bytes",
     "Every constant: weights, biases, scales and whatever stays float", ConstantRows},
    {kRam, "ram_bytes", "Peak RAM bytes", "bytes", "Peak of the live activations of one sample",
     LiveMemoryRows},
    {kTraffic, "traffic_bytes", "Traffic bytes", "bytes",
     "All the activations of one sample, added up", TrafficRows},
    {kBops, "bops", "Bit operations", "bit operations",
     "Sum of MACs x weight bits x input bits, for one sample", BitOperationRows},
});

}  // namespace

std::span<const Size> Sizes() { return kSizes; }

const Size& FindSize(std::string_view name) {
  const auto* size = std::ranges::find(kSizes, LowerCase(Trim(name)), &Size::name);
  if (size != kSizes.end()) return *size;
  throw InputError("'{}' is none of the sizes {}", name,
                   Join(kSizes | std::views::transform(&Size::name)));
}

void CostModel::AddRows(AllocationProblem& problem) const {
  for (const Size& size : kSizes) problem.rows[size.name] = size.rows(*this, problem);
}

Amounts CostModel::Totals(const Allocation& allocation) const {
  AllocationProblem problem = AllocationProblem::Fixed(allocation);
  AddRows(problem);
  Amounts totals;
  for (const Size& size : kSizes) totals[size.name] = problem.Value(size.name, problem.Lowest());
  return totals;
}

Amounts CostModel::TotalsAt8Bits() const {
  Allocation allocation;
  for (int w = 0; const Weight& weight : structure.weights)
    allocation[{TensorId::kWeight, w++}] = WeightFormat(target, weight, 8);
  for (int g = 0; g < std::ssize(structure.grids); ++g)
    allocation[{TensorId::kGrid, g}] = FormatOfWidth(8);
  return Totals(allocation);
}

}  // namespace quantplan
