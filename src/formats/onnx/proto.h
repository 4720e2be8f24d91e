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

// Throws InputError if the model has too many nodes or is nested too deeply, with its functions
// inlined.
void CheckGraphLimits(const onnx::ModelProto& proto);

// Moves every constant to the main graph's initializers, and with them the nodes of subgraphs that
// only rearrange constants. Branches that compute the same constant then share it.
void HoistConstants(onnx::GraphProto& graph);

// Throws InputError. The tensor's data is in the message.
Tensor ReadTensor(const onnx::TensorProto& proto);

// Moves the large initializers into model.constants, and leaves them declared as inputs, which
// spares the later steps their copies. Other tensors get their external data put in place.
void DetachConstants(onnx::GraphProto& graph, const std::optional<std::filesystem::path>& folder,
                     Model& model);

// Makes a float16 graph compute in float32, with casts at its inputs and outputs.
void ComputeInFloat32(onnx::GraphProto& graph, Tensors& detached);

// Spells the standard operators as `opset` has them. Throws InputError if it has no way to say one.
void ConvertOpset(int64_t opset, onnx::ModelProto& proto);

}  // namespace quantplan
