#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/measure/accuracy.h"
#include "src/plan/goal.h"
#include "src/plan/width_program.h"
#include "src/quantize/grid.h"

namespace quantplan {

// Why a tensor has its format. kRaised is above its defaults, to meet an accuracy limit.
enum class Reason { kChosen, kOnlyOption, kPinned, kRule, kRaised };

struct TensorPlan {
  NumberFormat format;
  double error = 0;
  Reason reason = Reason::kChosen;
  std::string rule;  // For kRule, in words.

  [[nodiscard]] bool is_float() const { return format.is_float(); }
};

// A rule that raised the scales of some of a weight's channels.
struct RuleLoad {
  std::string rule;
  int64_t channels = 0;
  double share = 0;  // Of the weight's rounding noise, that those channels now make.
};

struct WeightPlan : TensorPlan {
  std::vector<float> scales;  // One a channel, one a block of each channel, or one in all.
  double stretch = 1;         // Above 1 if a rule made the scales coarser than the best.
  RoundingMethod method{};
  bool stored_unsigned = false;  // With a zero point in the middle of the range.
  bool storage_only = false;     // They become floats as the model is loaded.
  // In plans of the first writer: whether the runtime must not fuse them with their layers.
  bool unfused = false;
  std::vector<RuleLoad> raised;
  bool edited = false;  // The user gave these scales, so no fit may change them.

  [[nodiscard]] int32_t zero_point() const { return stored_unsigned ? 128 : 0; }
};

struct GridPlan : TensorPlan {
  Quantizer quantizer;
};

struct BiasPlan {
  int bits = kFloatBits;
  bool is_integer = false;
  float own_scale = 0;  // 0 if its scales are the input's times the weights'.

  [[nodiscard]] NumberFormat format() const {
    return is_integer ? FindFormat("int" + std::to_string(bits)) : NumberFormat{};
  }
};

// The converters of one layer on an analog core.
struct ConverterPlan {
  int layer = kNone;
  int bits = 0;
  int64_t conversions = 0;
  double error = 0;
  int row_tiles = 1;
  int tile_rows = 0, tile_columns = 0;
  std::vector<float> scales;  // One a tile, row after row.
};

// One of the target's rules that binds. The elasticity is d log(error) / d log(the rule's limit).
struct RulePrice {
  std::string rule;
  std::string layer;
  double elasticity = 0;
};

// How ONNX Runtime computes a layer of the written model.
struct Kernel {
  std::string op;
  bool is_integer = false;
};

// The least loosening of a limit that gives a better plan.
struct NextStep {
  struct Change {
    std::string tensor;
    int from_bits, to_bits;
    double error_change;
    std::string from_type, to_type;  // In a GGUF file, as TypeName gives them.
  };

  double limit = 0;
  double objective_change = 0;  // As a share of the objective.
  std::vector<Change> changes;
};

// What planning again at a slightly looser limit gives.
struct Slope {
  double limit = 0;
  double growth = 0;            // Of the limit, as a share of itself; for a criterion, of its loss.
  double objective_change = 0;  // As a share of the objective.

  // The percentage by which the objective changes for each 1% of that growth.
  [[nodiscard]] double rate() const { return objective_change / growth; }
};

// One limit, in the user's units, and what it costs.
struct Price {
  std::string name;
  std::optional<Resource> size;  // Else it is on the criterion.
  Criterion criterion = Criterion::kKl;
  double limit = 0;
  double elasticity = 0;  // d log(objective) / d log(limit), in the relaxation.
  std::optional<NextStep> next;
  std::optional<Slope> slope;

  // Whether it counts bytes or operations. A time is in milliseconds.
  [[nodiscard]] bool is_whole() const {
    return size && size != kLatency && name != kMaxBitsPerWeight;
  }
};

struct Violation {
  std::string layer;  // Or the tensor, for a rule on one that no layer reads.
  std::string rule;
  std::string value;
};

// A limit that no plan meets, and the nearest value that one does.
struct Conflict {
  std::string limit;
  double asked = 0;
  double nearest = 0;
  double nearest_share = 0;  // For a limit on time, which is in milliseconds: of the float model's.
};

// How model.onnx is spelt. A stored plan keeps this, so that it always gives the same file.
struct OnnxStyle {
  static constexpr int kLatestWriter = 3;  // The first to store block scales in 16 bits.

  int writer = 1;
  int64_t opset = 0;  // 0 for the model's own.
  Target::Runtime runtime = Target::Runtime::kNone;
  bool opset_named = false;  // If so, an edited plan keeps it too.
};

// Where a microcontroller's flash and RAM go.
struct MemoryUse {
  using Parts = std::vector<std::pair<std::string, int64_t>>;
  // What Vela made of the model.
  struct Npu {
    std::string command;  // Makes the same again, in the plan's folder.
    int64_t flash_bytes = 0;
    int64_t sram_bytes = 0;
    int64_t cycles = 0;
    double milliseconds = 0;
    Names cpu_operators;
  };

  Parts flash;
  Parts ram;
  std::optional<Npu> npu;
};

// An input or output of a .tflite file.
struct PortPlan {
  std::string name;
  bool is_input = true;
  bool transposed = false;  // Whether it is NHWC, and the source's is NCHW.
  Shape shape;
  Type type = Type::kFloat;
  float scale = 0;  // 0 unless it is quantized.
  int32_t zero_point = 0;
};

// What the user's own measure made of the candidates.
struct UserScore {
  struct Trial {
    double amount = 0;  // Of the objective.
    double score = 0;
  };

  double limit = 0;
  double of_float = 0;
  double of_plan = 0;
  std::vector<Trial> trials;  // In the order in which they were run.

  [[nodiscard]] int runs() const { return static_cast<int>(trials.size()) + 1; }
};

// A decision, with its costs and prices and, once it is built, its measured accuracy.
struct Plan {
  std::string target;
  Resource objective = kError;
  // If there are any, no plan meets the limits, and of what follows only the messages are set.
  std::vector<Conflict> conflicts;

  std::vector<WeightPlan> weights;
  std::vector<GridPlan> grids;
  std::map<std::string, BiasPlan> biases;  // By name.
  std::vector<ConverterPlan> converters;
  // Some sizes are estimates until the model is written. Time is always the cost model's.
  Amounts totals;
  Amounts totals_at_8_bits;
  double gap = 0;
  Amounts elasticities;  // Of the continuous program that the search started from.
  std::vector<Price> prices;
  std::vector<RulePrice> rules;
  // The share by which the objective would fall if any widths could be paired.
  double pairing_cost = 0;
  double adc_limit = 0, adc_elasticity = 0;
  // Whether the written model is what the user will run, so that its kernels and its time matter.
  bool timed = false;
  std::vector<Kernel> kernels;  // One a layer.
  std::vector<Violation> violations;
  bool cached = false;  // Whether the measurement was found in the cache.

  std::optional<Accuracy> measured;

  Names notes;
  Names warnings;

  OnnxStyle onnx;
  Amounts totals_in_float;
  // Of a written .tflite file. For a microcontroller, flash and RAM are estimates without `memory`.
  std::vector<PortPlan> ports;
  std::optional<MemoryUse> memory;
  std::shared_ptr<const WidthProgram> program;  // That the elasticities are the duals of.
  double budget = INFINITY;                     // Of predicted error, that it was planned within.
  std::optional<Slope> adc_slope;
  std::optional<UserScore> score;
  size_t first_warnings = 0;  // So many of the warnings are shown before any figure.

  [[nodiscard]] double MeanAdcBits() const;
  [[nodiscard]] bool HasRaisedTensors() const;
  [[nodiscard]] bool feasible() const { return conflicts.empty(); }
  [[nodiscard]] double error() const { return totals.at(kError); }
  [[nodiscard]] const TensorPlan& operator[](TensorId id) const;
  [[nodiscard]] Allocation allocation() const;
};

// A GGUF tensor's type, as "Q4_K", or "float" for the one that it has in the source.
inline std::string TypeName(const NumberFormat& format) {
  return format.is_float() ? "float" : format.name;
}

// The rules that bind in the program for the scales, and those that raised single channels after
// it.
std::vector<RulePrice> BindingRules(const Structure& structure, const Plan& plan);

// How the target stores a layer's bias, whose largest magnitude is given, at the plan's widths.
BiasPlan PlanBias(const Layer& layer, const Plan& plan, const Target& target, float largest);

// The scale of each of a layer's integer biases. Empty if it has none, or they stay float.
std::vector<float> BiasScales(const Layer& layer, const Plan& plan);

}  // namespace quantplan
