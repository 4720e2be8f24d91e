// TFLite Micro fills its arena from both ends. The tail holds what is never freed, and only grows.
// The head is used three times over:
//
//   1. while a kernel is prepared, for descriptions of its tensors;
//   2. while memory is planned, for the planner's tables;
//   3. while the model runs, for activations and scratch.
//
// The arena must hold head and tail at each of these stages. The third is usually the largest, but
// in a small model it is one of the first two.
#include "src/formats/tflite/micro/arena.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "src/base/errors.h"
#include "src/formats/tflite/micro/kernel_memory.h"
#include "src/formats/tflite/micro/operators.h"
#include "src/formats/tflite/micro/placement.h"

namespace quantplan::tflite {
namespace micro {
namespace {

// The sizes of the runtime's structs on a 64-bit machine, which bound a 32-bit board's.
// The allocators and the planner, as the Python package has them: those that record are the larger.
constexpr int64_t kAllocatorBytes = 464;
constexpr int64_t kGraphBytes = 24;           // SubgraphAllocations
constexpr int64_t kEvalTensorBytes = 24;      // TfLiteEvalTensor
constexpr int64_t kNodeBytes = 64;            // NodeAndRegistration
constexpr int64_t kFullTensorBytes = 64;      // TfLiteTensor
constexpr int64_t kQuantizationBytes = 24;    // TfLiteAffineQuantization
constexpr int64_t kScratchRequestBytes = 16;  // ScratchBufferRequest
constexpr int64_t kLifetimeBytes = 32;        // AllocationInfo
constexpr int64_t kPlannerEntryBytes = 40;    // GreedyMemoryPlanner's tables, for each buffer.
constexpr int64_t kPointerBytes = 8;
// The list of requests always has room for as many more as one kernel may make.
constexpr int64_t kSpareRequests = 12;

int64_t Aligned(int64_t bytes) { return RoundUp(bytes, kAlignment); }

int64_t AlignedSum(const std::vector<int64_t>& sizes) {
  int64_t sum = 0;
  for (const int64_t bytes : sizes) sum += Aligned(bytes);
  return sum;
}

// A TfLiteTensor points to its scales in flash, but has a copy of its zero points and their count.
int64_t DescriptionBytes(const Subgraph& graph, std::span<const int> tensors) {
  int64_t bytes = 0;
  for (const int t : tensors) {
    if (t == kAbsent) continue;
    bytes += kFullTensorBytes;
    const auto& grid = graph.tensors[t].quantization;
    if (!grid || grid->scales.empty()) continue;
    bytes += kQuantizationBytes + RoundUp(4 * (1 + std::ssize(grid->scales)), kPointerBytes);
  }
  return bytes;
}

// No description is freed until the kernel is prepared. Convolutions, reductions and some others
// ask a second time for their first two inputs and their output, and this bounds the rest.
int64_t PreparationBytes(const Operator& op, const Subgraph& graph) {
  const int64_t outputs = DescriptionBytes(graph, op.outputs);
  const int64_t once = DescriptionBytes(graph, op.inputs) + outputs;
  if (op.code == Op::FULLY_CONNECTED || op.code == Op::BATCH_MATMUL) return once;
  return once + DescriptionBytes(graph, std::array{op.Input(0), op.Input(1)}) + outputs;
}

// The offset that a compiler such as Vela chose for each tensor, graph after graph. Its metadata is
// a list of 32-bit integers: a version, a graph, the number of tensors, and their offsets.
std::vector<int32_t> OfflineOffsets(const File& file) {
  constexpr size_t kHeaderBytes = 3 * sizeof(int32_t);
  size_t count = 0;
  for (const Subgraph& graph : file.graphs) count += graph.tensors.size();
  std::vector<int32_t> offsets(count, kUnplaced);
  for (const auto& [name, bytes] : file.metadata) {
    if (name != "OfflineMemoryAllocation" || count == 0) continue;
    if (bytes.size() < kHeaderBytes + count * sizeof(int32_t)) {
      throw InputError("the model's offline memory plan does not cover its {} tensors", count);
    }
    std::memcpy(offsets.data(), bytes.data() + kHeaderBytes, count * sizeof(int32_t));
    if (std::ranges::min(offsets) < kUnplaced) {
      throw InputError("the model's offline memory plan has a negative offset");
    }
  }
  return offsets;
}

// A tensor is live from its writer to its last reader. No kernel works in place.
void MarkLifetimes(const Subgraph& graph, std::vector<Buffer>& tensors) {
  int step = 0;
  const auto write = [&](int t) {
    if (tensors[t].first == kNever) tensors[t].first = step;
    tensors[t].last = step;
  };
  std::ranges::for_each(graph.inputs, write);
  for (const Operator& op : graph.operators) {
    ++step;
    for (const int t : op.inputs) {
      if (t != kAbsent) tensors[t].last = step;
    }
    std::ranges::for_each(op.outputs, write);
  }
  std::ranges::for_each(graph.outputs, write);
}

// Follows the interpreter's AllocateTensors with one library of kernels.
class Allocation {
 public:
  Allocation(const File& file, Library library) : file_(file), library_(library) {}

  Arena Run() {
    DescribeGraphs();
    PrepareKernels();
    std::vector<Buffer> buffers = ListBuffers();
    Reach(PlanningBytes(std::ssize(buffers)));
    DescribePorts();
    Reach(PlaceBuffers(buffers));

    const Occupancy peak = PeakOccupancy(buffers);
    Arena arena{.tensors = peak.tensors, .scratch = peak.scratch, .bookkeeping = Aligned(tail_)};
    arena.gaps = needed_ - arena.total();
    return arena;
  }

 private:
  void DescribeGraphs() {
    int64_t kernel_structs = 0;
    for (const Subgraph& graph : file_.graphs) {
      tail_ += kGraphBytes + kEvalTensorBytes * std::ssize(graph.tensors);
      for (const Operator& op : graph.operators) {
        const Registration registration = FindRegistration(op);
        tail_ += kNodeBytes + RoundUp(registration.options_bytes, 4);
        kernel_structs += Aligned(std::max(registration.kernel_bytes, 0));
      }
    }
    tail_ = Aligned(tail_) + kernel_structs;
  }

  // The runtime prepares every graph, though only the first one runs.
  void PrepareKernels() {
    for (const Subgraph& graph : file_.graphs) {
      const bool runs = &graph == &file_.graphs.front();
      int step = 0;
      for (const Operator& op : graph.operators) {
        const KernelMemory memory = MemoryOf(op, graph, WidthsOf(op, graph), library_);
        tail_ += AlignedSum(memory.persistent);
        Reach(RequestListBytes() + PreparationBytes(op, graph));
        step = runs ? step + 1 : kNever;
        for (const int64_t bytes : memory.scratch) {
          scratch_.push_back(
              {.bytes = Aligned(bytes), .first = step, .last = step, .is_scratch = true});
        }
      }
    }
    tail_ += kPointerBytes * std::ssize(scratch_);
  }

  // In the runtime's order, which breaks ties. A state goes to the tail, unless it has an offset.
  std::vector<Buffer> ListBuffers() {
    const std::vector<int32_t> offsets = OfflineOffsets(file_);
    auto offset = offsets.begin();
    std::vector<Buffer> buffers;
    for (const Subgraph& graph : file_.graphs) {
      std::vector<Buffer> tensors(graph.tensors.size());
      if (&graph == &file_.graphs.front()) MarkLifetimes(graph, tensors);
      for (size_t t = 0; t < tensors.size(); ++t, ++offset) {
        const Variable& tensor = graph.tensors[t];
        if (tensor.is_constant() && !tensor.is_state) continue;
        Buffer& buffer = tensors[t];
        buffer.bytes = Aligned(TensorBytes(tensor));
        buffer.offset = *offset;
        if (tensor.is_state && buffer.offset == kUnplaced) {
          tail_ = Aligned(tail_) + buffer.bytes;
        } else if (buffer.bytes > 0) {
          buffers.push_back(buffer);
        }
      }
    }
    buffers.insert(buffers.end(), scratch_.begin(), scratch_.end());
    return buffers;
  }

  // The interpreter keeps a list of its inputs and one of its outputs, with their descriptions.
  void DescribePorts() {
    const Subgraph& graph = file_.graphs.front();
    for (const std::vector<int>* ports : {&graph.inputs, &graph.outputs}) {
      tail_ = Aligned(tail_ + kPointerBytes * std::ssize(*ports)) + DescriptionBytes(graph, *ports);
    }
  }

  [[nodiscard]] int64_t RequestListBytes() const {
    return kScratchRequestBytes * (std::ssize(scratch_) + kSpareRequests);
  }

  // Even a constant has an entry in the table of lifetimes.
  [[nodiscard]] int64_t PlanningBytes(int64_t buffers) const {
    int64_t lifetimes = kLifetimeBytes * std::ssize(scratch_);
    for (const Subgraph& graph : file_.graphs) {
      lifetimes += kPointerBytes + kLifetimeBytes * std::ssize(graph.tensors);
    }
    return Aligned(RequestListBytes() + lifetimes) + kPlannerEntryBytes * buffers;
  }

  // Notes a moment at which the head is this large.
  void Reach(int64_t head) { needed_ = std::max(needed_, Aligned(head) + Aligned(tail_)); }

  const File& file_;
  Library library_;
  int64_t tail_ = kAllocatorBytes;
  int64_t needed_ = 0;
  std::vector<Buffer> scratch_;
};

}  // namespace
}  // namespace micro

Arena PlanArena(const File& file) {
  if (file.graphs.empty()) throw InputError("the model has no graph");
  for (const Operator& op : file.graphs.front().operators) {
    if (micro::FindRegistration(op).kernel_bytes == micro::kUnknownBytes) {
      throw InputError("the memory that TFLite Micro needs for {} is not known", op.Name());
    }
  }
  // Smaller buffers may pack worse, so one plan with the largest of each would not be a bound.
  Arena largest;
  for (const micro::Library library : micro::kLibraries) {
    const Arena arena = micro::Allocation(file, library).Run();
    if (arena.total() > largest.total()) largest = arena;
  }
  return largest;
}

int64_t ScratchBytes(const Operator& op, const Subgraph& graph, int activation_bits,
                     int weight_bits) {
  int64_t largest = 0;
  for (const micro::Library library : micro::kLibraries) {
    const auto memory = micro::MemoryOf(op, graph, {activation_bits, weight_bits}, library);
    largest = std::max(largest, micro::AlignedSum(memory.scratch));
  }
  return largest;
}

int64_t PersistentBytes(const Operator& op, const Subgraph& graph, int activation_bits) {
  int64_t largest = 0;
  for (const micro::Library library : micro::kLibraries) {
    const auto memory = micro::MemoryOf(op, graph, {activation_bits, 8}, library);
    largest = std::max(largest, micro::AlignedSum(memory.persistent));
  }
  return largest;
}

}  // namespace quantplan::tflite
