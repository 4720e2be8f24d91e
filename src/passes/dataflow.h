// The one pass that decides what runs on integers and which tensors share a grid, whatever the file
// format. A format describes its operators from its own table of kernels, and reads the answer
// back.
#pragma once

#include "src/passes/structure.h"

namespace quantplan {

// What an integer kernel demands of its tensors' grids.
enum class GridRule {
  kOwn,     // The result has a grid of its own.
  kMoves,   // It only selects or moves values, which stay on its input's grid.
  kBlends,  // It computes new values, yet must round them to its input's grid.
  kJoins,   // All its operands must be on its result's grid.
  kReads,   // Its result is not a real number.
};

// Tensors and operators refer to each other by index. An input that is left out is kNone.
struct Dataflow {
  struct Value {
    std::string name;
    bool is_float = true;  // In the source model.
    bool is_constant = false;

    // The pass fills the rest.
    int copy_of = kNone;  // For a tensor that it added.
    int grid = kNone;     // The tensor whose rounding stands for its grid, if it is on one.
    std::string why;
  };

  struct Operation {
    std::string kind;  // As "Conv" or "CONV_2D".
    std::string name;
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::vector<int>
        operands;  // The positions of the inputs that hold values, not sizes or indices.
    GridRule rule = GridRule::kOwn;
    std::string obstacle;  // Why it cannot run on integers, as "has no integer kernel".
    bool is_layer = false;
    bool may_write_floats = false;  // A layer that need not round its result.
    bool has_fixed_grid = false;    // Its kernel dictates its result's scale.
    bool reads_only_shape = false;
    bool needs_integers = false;  // Even if no integer kernel reads its result.
    int origin = kNone;  // Its index in the source. A conversion that the pass added has none.

    bool on_integers = false;  // The pass fills this, and adds to the obstacles.

    [[nodiscard]] std::vector<int> OperandTensors() const {
      std::vector<int> tensors = operands;
      for (int& t : tensors) t = inputs[t];
      return tensors;
    }
  };

  std::vector<Value> tensors;
  std::vector<Operation> operators;  // In the order of execution.
  std::vector<int> inputs;
  std::vector<int> outputs;

  [[nodiscard]] bool IsInteger(int tensor) const { return tensors[tensor].grid != kNone; }
};

struct PlacementPolicy {
  bool integer_io = false;
  // In ONNX a tensor is rounded in place, for all its readers. In TFLite it has one type, and a
  // reader that wants another reads a copy.
  bool converts_by_copy = false;
  // For a chip without floats: an operator runs on integers even between float ones.
  bool avoids_floats = false;
};

void PlaceIntegers(Dataflow& flow, const PlacementPolicy& policy);

// A step of PlaceIntegers: adds the copies, and the operators that make them.
void InsertConversions(Dataflow& flow, bool integer_io);

}  // namespace quantplan
