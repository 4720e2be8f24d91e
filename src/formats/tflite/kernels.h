// What LiteRT's integer kernels take, and what they demand of their tensors' grids.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite {

// The last two need fixed shapes. Vela leaves to TFLite Micro what the NPU lacks.
enum class Runtime { kLiteRt, kMicro, kEthosU };

enum class GridRule {
  kOwn,     // The result has a grid of its own.
  kMoves,   // It only selects or moves values, which stay on its input's grid.
  kBlends,  // It computes new values, yet must round them to its input's grid.
  kJoins,   // All its operands must be on its result's grid.
  kReads,   // Its result is not a real number.
};

// The scale and zero point that a kernel imposes on its 8-bit result. At 16 bits it is 2^-15.
struct FixedGrid {
  std::string_view name;  // As Grid::fixed has it.
  float scale = 0;
  int zero_point = 0;
};

struct Kernel {
  Op code;
  GridRule rule;
  unsigned operands;  // A bit for each input that holds values, rather than sizes or indices.
  int version_8;
  int version_16;
  std::array<int, 3> widest;  // By Runtime: 16 bits, 8, or 0 if it has only a float kernel.
  FixedGrid fixed;
  // Its range is so wide that it is quantized only to keep a model all integer.
  bool delicate = false;

  [[nodiscard]] int WidestIn(Runtime runtime) const { return widest[static_cast<size_t>(runtime)]; }
  // The positions of the operator's operands.
  [[nodiscard]] std::vector<int> Operands(const Operator& op) const;
};

// Null if the operator runs only in float.
const Kernel* FindKernel(Op code);

struct LayerForm {
  int input;  // Positions among the operator's inputs. The weights are at 1.
  int bias;
  int axis;    // Of the output channels in the weights.
  Ints order;  // Permutes the weights into ONNX's layout.
};

// Of the operator's kind, whatever its inputs are.
std::optional<LayerForm> LayerFormOf(Op code);
// Only if its weights and bias are float constants of fitting shapes, and its input is not.
std::optional<LayerForm> LayerFormOf(const Operator& op, const Subgraph& graph);

// The version of an operator whose tensors have their final types.
int VersionOf(const Operator& op, const Subgraph& graph);

// The minor number of a TensorFlow Lite 2.x that is new enough for every operator here.
int RuntimeFor(const Subgraph& graph);

}  // namespace quantplan::tflite
