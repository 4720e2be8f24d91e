#include "src/plan/deployment_costs.h"

#include <algorithm>
#include <cmath>

namespace quantplan {
namespace {

constexpr int kWordBytes = 4;  // Of a scale, or of a bias at 8 bits.

// What Vela 5.2 spends beyond the weights and their channels, by a least-squares fit to nine
// models: on the file's tables, on each operator's commands, and on the many that a SOFTMAX takes.
constexpr int kNpuFileBytes = 2300;
constexpr int kNpuOperatorBytes = 420;
constexpr int kNpuSoftmaxBytes = 1670;
// What TFLite Micro keeps in its arena for a model that is one NPU operator.
constexpr int kNpuBookkeepingBytes = 1536;

int64_t WeightBytes(const Target& target, const Weight& weight, const NumberFormat& format) {
  const bool is_packed = format.bits <= 4 && !target.has_npu();
  const int bits = is_packed ? 4 : std::max(format.bits, 8);
  const int64_t layers = std::ssize(weight.layers);
  int64_t words = layers * weight.channels();
  // The weights have their scales, and each layer's bias has as many again.
  if (!format.is_float() && target.ScalesByChannel(weight.kind, format.bits))
    words += (1 + layers) * weight.channels();
  return (weight.elements() * bits + 7) / 8 + words * kWordBytes;
}

int64_t CompressedBytes(const CostModel& model, int w, const NumberFormat& format) {
  const Weight& weight = model.structure.weights[w];
  const auto& measured = model.structure.deployment->compressed_bytes;
  const bool is_measured = !measured.empty() && measured[w].contains(format.bits);
  const int64_t channels = weight.channels() * std::ssize(weight.layers);
  return (is_measured ? measured[w].at(format.bits) : format.Bytes(weight.elements())) +
         model.target.channel_bytes * channels;
}

class ArenaModel {
 public:
  ArenaModel(const CostModel& model, const AllocationProblem& problem)
      : model_(model), problem_(problem) {
    if (model.target.has_npu()) bookkeeping_.fixed = kNpuBookkeepingBytes;
    for (const StepKernel& kernel : deployment_.kernels) ChargeTables(kernel);
  }

  [[nodiscard]] Row Tensors(size_t step) const {
    Row row = model_.MemoryRow(structure_.live[step], model_.target.alignment, deployment_.batch,
                               problem_);
    row.fixed += bookkeeping_.fixed;
    row.unary.insert(row.unary.end(), bookkeeping_.unary.begin(), bookkeeping_.unary.end());
    return row;
  }

  // The kernel at 8 bits. It unpacks 4-bit weights into its scratch.
  [[nodiscard]] Row Narrow(const StepKernel& kernel) const {
    Row row = Tensors(kernel.step);
    const int layer = structure_.steps[kernel.step].layer;
    if (layer == kNone) {
      row.fixed += static_cast<double>(kernel.scratch_bytes);
      return row;
    }
    problem_.Charge(row, {TensorId::kWeight, structure_.layers[layer].weight},
                    [&](const NumberFormat& format) {
                      return format.bits <= 4 ? kernel.packed_scratch_bytes : kernel.scratch_bytes;
                    });
    return row;
  }

  // The kernel at 16 bits, which it is if any one of its grids is, with copies of its 8-bit
  // tensors. That is no sum over single tensors. So each grid gets a row that counts the copies,
  // and takes them all off again if that grid has 8 bits: the row is then no more than Narrow's.
  void AddWide(const StepKernel& kernel, std::vector<Row>& rows) const {
    const std::map<int, int64_t> copies = CopyBytes(kernel);
    for (const auto& [wide, own] : copies) {
      const TensorId id{TensorId::kGrid, wide};
      if (problem_.options[problem_.PositionOf(id)].back().bits <= 8) continue;
      Row row = Tensors(kernel.step);
      int64_t most = kernel.wide_scratch_bytes;
      for (const auto& [grid, bytes] : copies) {
        if (grid == wide) continue;
        most += bytes;
        problem_.Charge(row, {TensorId::kGrid, grid},
                        [&](const NumberFormat& format) { return format.bits <= 8 ? bytes : 0; });
      }
      problem_.Charge(row, id, [&](const NumberFormat& format) {
        return kernel.wide_scratch_bytes - (format.bits <= 8 ? most : 0);
      });
      if (most > 0) rows.push_back(std::move(row));
    }
  }

 private:
  // A 16-bit SOFTMAX keeps tables. Its input and its result each pay for half of them.
  void ChargeTables(const StepKernel& kernel) {
    if (kernel.wide_table_bytes == 0 || kernel.operands.empty() || kernel.results.empty()) return;
    for (const int a : {kernel.operands[0], kernel.results[0]}) {
      problem_.Charge(bookkeeping_, {TensorId::kGrid, structure_.activations[a].grid},
                      [&](const NumberFormat& format) {
                        return format.is_wide_integer() ? kernel.wide_table_bytes / 2 : 0;
                      });
    }
  }

  // By grid, what 16-bit copies of the kernel's tensors add if that grid has 8 bits. A copy takes
  // its original's place, unless a later step reads that too.
  [[nodiscard]] std::map<int, int64_t> CopyBytes(const StepKernel& kernel) const {
    std::map<int, int64_t> bytes;
    const auto add = [&](int a, int bytes_per_element) {
      const Activation& activation = structure_.activations[a];
      bytes[activation.grid] += bytes_per_element * activation.elements * deployment_.batch;
    };
    const size_t next = kernel.step + 1;
    for (const int a : kernel.operands) {
      const bool stays =
          next < structure_.live.size() && std::ranges::count(structure_.live[next], a) > 0;
      add(a, stays ? 2 : 1);
    }
    for (const int a : kernel.results) add(a, 1);
    return bytes;
  }

  const CostModel& model_;
  const Structure& structure_ = model_.structure;
  const Deployment& deployment_ = *structure_.deployment;
  const AllocationProblem& problem_;
  Row bookkeeping_;  // What is in the arena at every step.
};

// The search needs whole numbers.
void Calibrate(const Deployment& deployment, Row& arena) {
  const auto scale = [&](double& bytes) { bytes = std::round(bytes * deployment.arena_share); };
  scale(arena.fixed);
  for (Row::Unary& entry : arena.unary) std::ranges::for_each(entry.costs, scale);
  arena.fixed += static_cast<double>(deployment.arena_offset);
}

}  // namespace

Row TfliteFileRow(const CostModel& model, const AllocationProblem& problem) {
  const Structure& structure = model.structure;
  Row row{static_cast<double>(structure.other_constant_bytes + structure.deployment->file_offset)};
  for (int w = 0; const Weight& weight : structure.weights) {
    problem.Charge(row, {TensorId::kWeight, w++}, [&](const NumberFormat& format) {
      return WeightBytes(model.target, weight, format);
    });
  }
  // A 16-bit input doubles the width of a layer's bias.
  std::map<int, int64_t> channels_by_grid;
  for (const Layer& layer : structure.layers)
    channels_by_grid[layer.input_grid] += structure.weights[layer.weight].channels();
  for (const auto& [grid, channels] : channels_by_grid) {
    problem.Charge(row, {TensorId::kGrid, grid}, [&](const NumberFormat& format) {
      return format.is_wide_integer() ? channels * kWordBytes : 0;
    });
  }
  return row;
}

Row FlashedFileRow(const CostModel& model, const AllocationProblem& problem) {
  if (!model.target.has_npu()) return TfliteFileRow(model, problem);
  const Structure& structure = model.structure;
  int64_t fixed =
      kNpuFileBytes + structure.other_constant_bytes + structure.deployment->flash_offset;
  for (const StepKernel& kernel : structure.deployment->kernels)
    fixed += kernel.op == "SOFTMAX" ? kNpuSoftmaxBytes : kNpuOperatorBytes;
  Row row{static_cast<double>(fixed)};
  for (int w = 0; w < std::ssize(structure.weights); ++w) {
    problem.Charge(row, {TensorId::kWeight, w},
                   [&](const NumberFormat& format) { return CompressedBytes(model, w, format); });
  }
  return row;
}

std::vector<Row> ArenaRows(const CostModel& model, const AllocationProblem& problem) {
  const ArenaModel arena(model, problem);
  std::vector<Row> rows;
  rows.reserve(model.structure.steps.size());
  for (size_t step = 0; step < model.structure.steps.size(); ++step)
    rows.push_back(arena.Tensors(step));
  for (const StepKernel& kernel : model.structure.deployment->kernels) {
    rows[kernel.step] = arena.Narrow(kernel);
    if (kernel.widest_bits > 8) arena.AddWide(kernel, rows);
  }
  for (Row& row : rows) Calibrate(*model.structure.deployment, row);
  return rows;
}

}  // namespace quantplan
