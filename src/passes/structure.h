// What the passes learn about a model, as plain data. Sizes are for one sample.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/model/node.h"
#include "src/passes/deployment.h"

namespace quantplan {

inline constexpr int kFloatBits = 32;
inline constexpr int kNone = -1;

// One of the things that a plan chooses a number format for.
struct TensorId {
  enum Kind { kWeight, kGrid, kConverter };

  Kind kind = kWeight;
  int index = 0;  // Among the structure's weights or grids, or the profile's converters.

  auto operator<=>(const TensorId&) const = default;

  [[nodiscard]] bool is_weight() const { return kind == kWeight; }
};

struct Weight {
  std::string name;
  Shape shape;
  int axis = 0;
  std::vector<int> layers;  // Several, if they share it.
  // The nodes that read it and are no layers, such as an LSTM or a Gather. They compute in float.
  Names readers;
  std::string kind = "other";    // Or conv, depthwise, transposed, dense or table.
  int64_t block_size = 0;        // If each run of this many inputs may have a scale of its own.
  int64_t padding = 0;           // Elements that the target stores besides.
  int source_bits = kFloatBits;  // Of an element that stays float: 16 in most GGUF files.
  int block_scale_bits = kFloatBits;  // Or 16, for float16.

  // Whether it is both a dense layer's weights and a table, whose rows are that layer's channels.
  [[nodiscard]] bool is_tied() const { return !layers.empty() && !readers.empty(); }
  [[nodiscard]] int64_t elements() const { return ElementCount(shape); }
  [[nodiscard]] int64_t channels() const { return shape[axis]; }
  [[nodiscard]] int64_t stored_elements() const { return elements() + padding; }
  [[nodiscard]] int block_axis() const { return axis == 0 ? 1 : 0; }
  // On x86 without VNNI, ONNX Runtime adds pairs of uint8 * int8 products in 16 bits. Weights of 7
  // bits fit, as 2 * 255 * 64 < 2^15, and blocks never reach that kernel.
  [[nodiscard]] bool SaturatesIfSigned(int bits, int64_t block) const {
    return !layers.empty() && bits == 8 && block == 0;
  }
};

struct Layer {
  std::string name;
  std::string op;
  int weight = kNone;
  std::string input;
  int input_grid = kNone;
  // A constant with one value a channel that no other layer reads, or empty.
  std::string bias;
  // False where a separate Add applies the bias, in float.
  bool bias_in_accumulator = false;
  std::string product;  // The node's own output.
  std::string sum;      // After the bias.
  std::string output;   // After the activation that is joined to it, if any.
  int64_t macs = 0;
  int output_grid = kNone;

  // ONNX Runtime's integer matrix products fail unless the weights' zero points are spelt out.
  [[nodiscard]] bool NeedsZeroPoints(int weight_bits) const {
    return (op == "Gemm" || op == "MatMul") && weight_bits > 4 && weight_bits <= 8;
  }
};

// A grid is a set of activations that share one scale and zero point. The first is rounded to
// them; most others are its values, moved.
struct Grid {
  Names tensors;
  bool never_negative = false;
  bool signed_storage = false;
  std::string fixed;   // The operator whose kernel dictates the scale and zero point, if any.
  Names also_rounded;  // Where a target makes several sources share the grid.
  // Whether an operator beside it takes no zero point. MarkSymmetricGrids derives it from the steps
  // and the target, so a profile does not store it.
  bool symmetric = false;

  [[nodiscard]] Names Rounded() const {
    Names names = also_rounded;
    names.insert(names.begin(), tensors[0]);
    return names;
  }
};

// A tensor that occupies memory at run time.
struct Activation {
  std::string name;
  Shape shape;
  int64_t elements = 0;
  int grid = kNone;
  int type_bits = kFloatBits;  // Its width when it has no grid.
  bool is_float = true;        // In the source model.
  int view_of = kNone;         // The activation whose memory it shares.
  std::string why;             // Of its grid, or of having none.
  bool never_negative = false;
  std::string why_sign;
};

// A step is a group of nodes that run as one, such as a convolution and its ReLU.
struct Step {
  Names nodes;
  Names ops;
  Names inputs;  // Constants are left out.
  Names outputs;
  int layer = kNone;
  std::string why_float;  // Empty unless it computes on float32 whatever the plan.
};

struct Structure {
  std::vector<Step> steps;  // In the order of execution.
  std::vector<Layer> layers;
  std::vector<Weight> weights;
  std::vector<Grid> grids;
  std::vector<Activation> activations;
  // The activations that are in memory during each step.
  std::vector<std::vector<int>> live;
  int64_t other_constant_bytes = 0;  // Of all constants but the weights and the layers' biases.
  int64_t graph_bytes = 0;  // What the float model's file takes without the values of those two.
  std::optional<Deployment> deployment;  // If a .tflite file is written.
  int64_t gguf_alignment = 0;  // If a GGUF file is written, each tensor is padded to a multiple.

  [[nodiscard]] bool is_gguf() const { return gguf_alignment > 0; }
  [[nodiscard]] bool on_microcontroller() const {
    return deployment && deployment->on_microcontroller;
  }
  // For each activation by name, its grid or kNone.
  [[nodiscard]] std::map<std::string, int> GridsByName() const {
    std::map<std::string, int> grid_of;
    for (const Activation& activation : activations) grid_of[activation.name] = activation.grid;
    return grid_of;
  }
  [[nodiscard]] const std::string& NameOf(TensorId id) const {
    return id.is_weight() ? weights[id.index].name : grids[id.index].tensors[0];
  }
};

}  // namespace quantplan
