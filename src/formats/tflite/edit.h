// What the passes over a TFLite graph are written with.
#pragma once

#include <vector>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite {

// Who writes and reads each tensor, as indices of operators.
struct Flow {
  explicit Flow(const Subgraph& graph);

  // The one operator that reads a tensor, or kAbsent if there are others or it is an output.
  [[nodiscard]] int SoleReader(int tensor) const;

  std::vector<int> writer;
  std::vector<std::vector<int>> readers;
  std::vector<bool> is_output;
};

// These two return the new tensor's index, and invalidate references to the others.
int AddConstant(Subgraph& graph, const std::string& name, const Tensor& data);
// With the shape and type of another, no data, and its name with a suffix.
int AddLike(Subgraph& graph, int tensor, const std::string& suffix);

// Makes the tensor a constant with the type and shape of `data`.
void SetData(Variable& tensor, const Tensor& data);

Operator MakeOperator(Op code, std::vector<int> inputs, int output);

// Simplify replaces it by a TRANSPOSE_CONV.
inline bool IsMediaPipeConvolution(const Operator& op) {
  return op.code == Op::CUSTOM && op.custom_name == "Convolution2DTransposeBias";
}

// The activation that the operator applies to its result, or null if it cannot have one.
Fused* FusedActivation(Operator& op);

// Drops the operators that no output needs, and those whose results are constants already.
void Prune(Subgraph& graph);

// Gives each tensor in use a name of its own. A converter joins the names of all the operations
// that it merged with semicolons, and except for inputs and outputs only the first is kept.
void NameTensors(Subgraph& graph);

// Axis i of the result is axis order[i] of the tensor. Not for the 4-bit types.
Tensor Permuted(const Tensor& tensor, const Ints& order);
Ints Inverse(const Ints& order);
// Makes int4 into int8, and leaves other types as they are.
Tensor Unpacked(const Tensor& data);

Tensor Int32s(const std::vector<int32_t>& values);

}  // namespace quantplan::tflite
