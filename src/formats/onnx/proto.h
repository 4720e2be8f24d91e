// The steps of ReadOnnx and WriteOnnx that work on the file's own messages, in the order in which
// they run.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "src/formats/onnx/onnx.h"

namespace quantplan {

inline constexpr const char* kProducer = "quantplan";

// Calls `use` on a graph, then on every subgraph in it.
void ForEachGraph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& use);

// Null if the node has none of that name.
onnx::AttributeProto* FindAttribute(onnx::NodeProto& node, std::string_view name);
void RemoveAttribute(onnx::NodeProto& node, std::string_view name);
// Takes the place of any of that name.
onnx::AttributeProto& AddAttribute(onnx::NodeProto& node, const char* name,
                                   onnx::AttributeProto::AttributeType type);

// The version of the standard operators, or 0 if the model names none.
int64_t StandardOpset(const onnx::ModelProto& proto);

// Appends to a graph the nodes that stand in for one, and names their results after its own.
class Expansion {
 public:
  Expansion(const onnx::NodeProto& replaced, onnx::GraphProto& graph)
      : result_(replaced.output(0)), graph_(graph) {}

  onnx::NodeProto& Emit(const char* op, const Names& inputs);
  std::string Apply(const char* op, const Names& inputs) { return Emit(op, inputs).output(0); }
  std::string Constant(const Tensor& value);
  // Gives the last node's result the name of the replaced node's.
  void Finish() { graph_.mutable_node()->rbegin()->set_output(0, result_); }

 private:
  std::string result_;
  onnx::GraphProto& graph_;
};

// Offers each node of a graph and its subgraphs to `expand`, which returns whether it has put
// others in its place. It may also edit the node.
void ExpandNodes(onnx::GraphProto& main,
                 const std::function<bool(onnx::NodeProto&, onnx::GraphProto&)>& expand);

void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto);

// Throws InputError if the model has too many nodes or is nested too deeply, with its functions
// inlined.
void CheckGraphLimits(const onnx::ModelProto& proto);

// Throws InputError if an axis, a size or a count is one that no tensor could have.
void CheckAttributeBounds(const onnx::NodeProto& node);

// Moves every constant to the main graph's initializers, and with them the nodes of subgraphs that
// only rearrange constants. Branches that compute the same constant then share it.
void HoistConstants(onnx::GraphProto& graph);

// Makes Constant nodes of the initializers that hold strings, such as the names of classes. No pass
// reads those, so they are kept as the file has them.
void MoveStringsToNodes(onnx::GraphProto& graph);

// Throws InputError. The tensor's data is in the message.
Tensor ReadTensor(const onnx::TensorProto& proto);

// Moves the large initializers into model.constants, and leaves them declared as inputs, which
// spares the later steps their copies. Other tensors get their external data put in place.
void DetachConstants(onnx::GraphProto& graph, const std::optional<std::filesystem::path>& folder,
                     Model& model);

// Makes a float16 graph compute in float32, with casts at its inputs and outputs.
void ComputeInFloat32(onnx::GraphProto& graph, Tensors& detached);

// Raises the model to kLeastOpset, and returns the opset that it had. Throws InputError.
int64_t RaiseOpset(const Tensors& detached, onnx::ModelProto& proto);

// The step of that which runs ONNX's own converter. It throws what the converter throws.
void ConvertToLeastOpset(const Tensors& detached, onnx::ModelProto& proto);

// Spells the standard operators as `opset` has them. Throws InputError if it has no way to say one.
void ConvertOpset(int64_t opset, onnx::ModelProto& proto);

}  // namespace quantplan
