// What LiteRT's integer kernels take, and what they demand of their tensors' grids.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "src/formats/tflite/file.h"
#include "src/passes/dataflow.h"

namespace quantplan::tflite {

// The last two need fixed shapes. Vela leaves to TFLite Micro what the NPU lacks.
enum class Runtime { kLiteRt, kMicro, kEthosU };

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
  // Whether the runtime lacks it, and looks its 256 results up in a table.
  [[nodiscard]] bool IsTabulatedIn(Runtime runtime) const {
    return runtime == Runtime::kMicro && (code == Op::EXP || code == Op::GELU);
  }
  // The positions of the operator's operands.
  [[nodiscard]] std::vector<int> Operands(const Operator& op) const;
};

// Null if the operator runs only in float.
const Kernel* FindKernel(Op code);

// These carry their state from one run to the next, and a run is a single step.
inline bool IsStreaming(Op code) { return code == Op::LSTM || code == Op::RNN || code == Op::SVDF; }

inline bool IsRandom(Op code) {
  return code == Op::RANDOM_STANDARD_NORMAL || code == Op::RANDOM_UNIFORM;
}

// Whether it is a SOFTMAX whose average probability is less than one step of its 8-bit grid, and
// whose result the model computes on.
bool IsLongInnerSoftmax(const Operator& op, const Subgraph& graph);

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
