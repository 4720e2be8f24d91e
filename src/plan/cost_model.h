// What a target charges for each choice of formats. This needs no measurement.
#pragma once

#include <span>

#include "src/plan/allocation_problem.h"
#include "src/targets/target.h"

namespace quantplan {

inline constexpr Resource kWeights = "weights";
inline constexpr Resource kFlash = "flash";
inline constexpr Resource kRam = "ram";
inline constexpr Resource kTraffic = "traffic";
inline constexpr Resource kBops = "bops";
inline constexpr Resource kFileSize = "size";
inline constexpr Resource kLatency = "latency";
// The peak of the live tensors alone. It is a total, and no limit can be set on it.
inline constexpr Resource kTensorPeak = "tensor_peak";

struct CostModel {
  const Structure& structure;
  const Target& target;

  // Gives the problem the rows of every size. It has one for time if the target has times.
  void AddRows(AllocationProblem& problem) const;
  [[nodiscard]] Amounts Totals(const Allocation& allocation) const;
  // What a limit in percent is a share of.
  [[nodiscard]] Amounts TotalsAt8Bits() const;
  [[nodiscard]] Amounts TotalsInFloat() const;

  // The bytes of these activations together, for so many samples.
  [[nodiscard]] Row MemoryRow(const std::vector<int>& activations, int alignment, int samples,
                              const AllocationProblem& problem) const;
};

// Of a weight's values in that format, without the scales that are stored apart from them.
int64_t WeightBytes(const Weight& weight, const NumberFormat& format);

// A resource that users can limit. Its flag, its JSON fields and its line in the report all come
// from this row.
struct Size {
  Resource name;
  const char* total;  // Its key in plan.json's "totals".
  const char* label;
  std::string_view unit;
  const char* help;
  std::vector<Row> (*rows)(const CostModel& model, const AllocationProblem& problem);
};

// Those that every plan has a line for.
std::span<const Size> Sizes();
// Those, then the file's size and its time.
std::span<const Size> AllSizes();

// Whether the cost model has only an estimate of a size, which a written file corrects. A GGUF
// file's size is treated as one, though it never needs correcting.
bool IsEstimated(Resource size, const Structure& structure);

inline constexpr const char* kMaxBitsPerWeight = "max_bits_per_weight";
// 8 x a file's bytes / the model's weights.
double BitsPerWeight(const Structure& structure, double file_bytes);

// Throws InputError, with the names that exist.
const Size& FindSize(std::string_view name);

// As "max_weights".
inline std::string LimitName(Resource size) { return "max_" + std::string(size); }

}  // namespace quantplan
