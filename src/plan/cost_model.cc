#include "src/plan/cost_model.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/plan/deployment_costs.h"
#include "src/plan/storage.h"
#include "src/plan/time_model.h"
#include "src/quantize/block_types.h"
#include "src/quantize/rounding_options.h"

namespace quantplan {
namespace {

constexpr int kScaleBytes = 4;  // A float32.
constexpr int kBiasBytes = 4;   // An int32 or a float32.

// About what an ONNX file spends on the nodes and the constants' headers for each of these.
constexpr int kBytesToDequantize = 85;
constexpr int kBytesToUnpack = 150;
constexpr int kBytesToRound = 85;

// Where the grids are open, this goes by their narrowest formats, which take the most bytes.
bool IsStorageOnly(const CostModel& model, const AllocationProblem& problem, const Weight& weight,
                   const NumberFormat& format) {
  return IsStorageOnly(model.structure, model.target, weight, format, [&](int grid) {
    return problem.options[problem.PositionOf({TensorId::kGrid, grid})][0];
  });
}

std::vector<Row> PackedWeightRows(const CostModel& model, const AllocationProblem& problem) {
  Row row;
  for (int w = 0; const Weight& weight : model.structure.weights) {
    problem.Charge(row, {TensorId::kWeight, w++},
                   [&](const NumberFormat& format) { return WeightBytes(weight, format); });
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
    biases += !layer.bias.empty();
    integer_biases += layer.bias_in_accumulator && target.bias == Target::Bias::kAccumulator;
  }
  const int64_t channels = RoundUp(weight.channels(), target.padding.output_channels);
  if (format.is_float()) return biases * kBiasBytes * channels;
  if (target.channel_bytes > 0) return target.channel_bytes * channels;

  const RoundingOptions rounding = RoundingFor(target, weight, format);
  int64_t per_scale = rounding.scale_bits / 8;
  if (target.stores_implied_constants && format.block_size == 0 &&
      !IsStorageOnly(model, problem, weight, format)) {
    // A runtime's narrow weights are int8 once they are unpacked.
    const int bits = target.has_runtime() ? std::max(format.bits, 8) : format.bits;
    per_scale += structure.layers[weight.layers[0]].NeedsZeroPoints(bits) ||
                 (target.unsigned_weights && weight.SaturatesIfSigned(format.bits, 0));
    // ONNX Runtime multiplies out the biases' scales for itself.
    if (!target.is_onnx_runtime()) per_scale += integer_biases * kScaleBytes;
  }
  const int bias_bytes =
      target.bias == Target::Bias::kOwnScale ? (target.bias_bits + 7) / 8 : kBiasBytes;
  return biases * bias_bytes * channels + rounding.ScaleCount(weight) * per_scale;
}

int64_t ConstantBytes(const CostModel& model, const AllocationProblem& problem, TensorId id,
                      const NumberFormat& format) {
  // A grid stores a scale and a zero point.
  if (!id.is_weight()) return format.is_float() ? 0 : kScaleBytes + format.Bytes(1);
  const Weight& weight = model.structure.weights[id.index];
  if (model.structure.is_gguf()) return WeightBytes(weight, format);
  return WeightBytes(weight, format) + SideBytes(model, problem, weight, format);
}

std::vector<Row> FlashRows(const CostModel& model, const AllocationProblem& problem) {
  if (model.structure.on_microcontroller()) return {FlashedFileRow(model, problem)};
  Row row{static_cast<double>(model.structure.other_constant_bytes)};
  for (const TensorId id : problem.tensors) {
    problem.Charge(row, id, [&](const NumberFormat& format) {
      return ConstantBytes(model, problem, id, format);
    });
  }
  return {row};
}

// What a quantized tensor adds to an ONNX file beyond its constants.
int64_t OnnxBytes(const CostModel& model, const AllocationProblem& problem, TensorId id,
                  const NumberFormat& format) {
  const auto& [structure, target] = model;
  if (!id.is_weight()) return kBytesToRound * std::ssize(structure.grids[id.index].tensors);
  const Weight& weight = structure.weights[id.index];
  const bool storage_only = IsStorageOnly(model, problem, weight, format);
  int64_t bytes = kBytesToDequantize;
  for (const int l : weight.layers)
    bytes += kBytesToDequantize * (!storage_only && structure.layers[l].bias_in_accumulator);
  if (format.bits < 8 && (storage_only || target.has_runtime())) return bytes + kBytesToUnpack;
  // It takes the room of the next type up.
  const int type_bits = format.bits <= 4 ? 4 : format.bits <= 8 ? 8 : 16;
  return bytes + weight.elements() * (type_bits - format.bits) / 8;
}

// The header has one length whatever the tensors' types, so this is exact.
Row GgufFileRow(const Structure& structure, const AllocationProblem& problem) {
  Row row{static_cast<double>(structure.graph_bytes)};
  for (int w = 0; const Weight& weight : structure.weights) {
    problem.Charge(row, {TensorId::kWeight, w++}, [&](const NumberFormat& format) {
      return RoundUp(WeightBytes(weight, format), structure.gguf_alignment);
    });
  }
  return row;
}

std::vector<Row> FileRows(const CostModel& model, const AllocationProblem& problem) {
  if (model.structure.is_gguf()) return {GgufFileRow(model.structure, problem)};
  if (model.structure.deployment) return {TfliteFileRow(model, problem)};
  Row row{static_cast<double>(model.structure.graph_bytes)};
  for (const TensorId id : problem.tensors) {
    problem.Charge(row, id, [&](const NumberFormat& format) {
      const bool has_nodes = !format.is_float() && model.target.file_format == "onnx";
      return ConstantBytes(model, problem, id, format) +
             (has_nodes ? OnnxBytes(model, problem, id, format) : 0);
    });
  }
  return {row};
}

std::vector<Row> TimeRows(const CostModel& model, const AllocationProblem& problem) {
  if (!model.target.has_times()) return {};
  return {TimeModel(model.structure, model.target).RowFor(problem)};
}

std::vector<Row> LiveMemoryRows(const CostModel& model, const AllocationProblem& problem) {
  std::vector<Row> rows;
  rows.reserve(model.structure.live.size());
  for (const std::vector<int>& live : model.structure.live)
    rows.push_back(model.MemoryRow(live, model.target.alignment, 1, problem));
  return rows;
}

std::vector<Row> RamRows(const CostModel& model, const AllocationProblem& problem) {
  if (model.structure.on_microcontroller()) return ArenaRows(model, problem);
  return LiveMemoryRows(model, problem);
}

std::vector<Row> TrafficRows(const CostModel& model, const AllocationProblem& problem) {
  std::vector<int> stored;
  for (int a = 0; a < std::ssize(model.structure.activations); ++a) {
    if (model.structure.activations[a].view_of == kNone) stored.push_back(a);
  }
  return {model.MemoryRow(stored, 1, 1, problem)};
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
     "The file that a microcontroller flashes; on other targets, every constant", FlashRows},
    {kRam, "ram_bytes", "Peak RAM bytes", "bytes",
     "A microcontroller's arena; on other targets, one sample's peak of activations", RamRows},
    {kTraffic, "traffic_bytes", "Traffic bytes", "bytes",
     "All the activations of one sample, added up", TrafficRows},
    {kBops, "bops", "Bit operations", "bit operations",
     "Sum of MACs x weight bits x input bits, for one sample", BitOperationRows},
    {kFileSize, "file_bytes", "File bytes", "bytes", "The written model, with any external data",
     FileRows},
    {kLatency, "predicted_latency_ns", "Predicted time", "time",
     "One run on one thread of this machine: 2ms, or 70% of the float model's time", TimeRows},
});
constexpr size_t kSizesOfFile = 2;

// Each weight has its smallest block type of that width, or stays float if there is none.
Allocation UniformGgufAllocation(const Structure& structure, int bits) {
  Allocation allocation;
  for (int w = 0; const Weight& weight : structure.weights) {
    const std::vector<NumberFormat> types = BlockFormatsFor(weight.shape.back());
    const auto type = std::ranges::find(types, bits, &NumberFormat::bits);
    allocation[{TensorId::kWeight, w++}] = type == types.end() ? NumberFormat{} : *type;
  }
  for (int g = 0; g < std::ssize(structure.grids); ++g) allocation[{TensorId::kGrid, g}] = {};
  return allocation;
}

Allocation UniformAllocation(const Structure& structure, const Target& target, int bits) {
  if (structure.is_gguf()) return UniformGgufAllocation(structure, bits);
  Allocation allocation;
  for (int w = 0; const Weight& weight : structure.weights)
    allocation[{TensorId::kWeight, w++}] = WeightFormat(target, weight, bits);
  for (int g = 0; g < std::ssize(structure.grids); ++g)
    allocation[{TensorId::kGrid, g}] = FormatOfWidth(bits);
  return allocation;
}

}  // namespace

int64_t WeightBytes(const Weight& weight, const NumberFormat& format) {
  if (format.is_float()) return weight.stored_elements() * weight.source_bits / 8;
  return format.Bytes(weight.stored_elements());
}

std::span<const Size> Sizes() { return AllSizes().first(kSizes.size() - kSizesOfFile); }

std::span<const Size> AllSizes() { return kSizes; }

bool IsEstimated(Resource size, const Structure& structure) {
  if (size == kFlash || size == kRam) return structure.on_microcontroller();
  return size == kFileSize || size == kLatency;
}

double BitsPerWeight(const Structure& structure, double file_bytes) {
  int64_t elements = 0;
  for (const Weight& weight : structure.weights) elements += weight.elements();
  return 8 * file_bytes / static_cast<double>(elements);
}

const Size& FindSize(std::string_view name) {
  const auto* size = std::ranges::find(kSizes, LowerCase(Trim(name)), &Size::name);
  if (size != kSizes.end()) return *size;
  throw InputError("'{}' is none of the sizes {}", name,
                   Join(kSizes | std::views::transform(&Size::name)));
}

Row CostModel::MemoryRow(const std::vector<int>& activations, int alignment, int samples,
                         const AllocationProblem& problem) const {
  const auto bytes = [&](int a, const NumberFormat& format) {
    return RoundUp(format.Bytes(samples * structure.activations[a].elements), alignment);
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

void CostModel::AddRows(AllocationProblem& problem) const {
  for (const Size& size : kSizes) {
    if (std::vector<Row> rows = size.rows(*this, problem); !rows.empty())
      problem.rows[size.name] = std::move(rows);
  }
}

Amounts CostModel::Totals(const Allocation& allocation) const {
  AllocationProblem problem = AllocationProblem::Fixed(allocation);
  AddRows(problem);
  problem.rows[kTensorPeak] = LiveMemoryRows(*this, problem);
  Amounts totals;
  for (const auto& [size, rows] : problem.rows)
    totals[size] = problem.Value(size, problem.Lowest());
  return totals;
}

Amounts CostModel::TotalsAt8Bits() const { return Totals(UniformAllocation(structure, target, 8)); }

Amounts CostModel::TotalsInFloat() const {
  return Totals(UniformAllocation(structure, target, kFloatBits));
}

}  // namespace quantplan
