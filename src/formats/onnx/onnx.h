#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "src/model/model.h"

namespace quantplan {

// Reads a serialized model and raises it to kLeastOpset. Constant nodes become constants, also
// those of subgraphs, and each node gets a name of its own. A model in float16 computes
// in float32 between casts at its inputs and outputs. External data is read from within `folder`,
// and refused if there is none. Throws InputError.
Model ReadOnnx(std::string_view bytes, const std::optional<std::filesystem::path>& folder = {});

// The nodes of a serialized model's main graph, without their attributes.
std::vector<Node> ListOnnxNodes(std::string_view bytes);

// The input that WithRepeatableDraws adds: a scalar int64, from 0 up.
inline constexpr const char* kDrawInput = "quantplan/draw";

// A serialized model whose random operators draw the same numbers whenever kDrawInput is the same,
// in this model and in any other with a node of that name. Nothing if it has no such operator, or
// is older than opset 11.
std::optional<std::string> WithRepeatableDraws(std::string_view bytes);

// What the names of the nodes that WithBoundedLoops adds start with.
inline constexpr const char* kLoopGuard = "quantplan/loop_guard";

// A serialized model in which such a node fails once a Loop passes kMostIterations. Nothing if it
// has no Loop.
std::optional<std::string> WithBoundedLoops(std::string_view bytes);

inline constexpr const char* kExternalFile = "model.onnx.data";

// With `external`, the large constants are put there instead, and the model looks for them in
// kExternalFile, end to end in that order.
std::string WriteOnnx(const Model& model, Tensors* external = nullptr);

// The body of a Loop or an If. It has no constants of its own.
OpaqueAttribute GraphAttribute(const Model& body);

// The files of a model by their names: `name`, and kExternalFile too if one file cannot hold it.
std::map<std::string, std::string> OnnxFiles(const Model& model, const std::string& name);

}  // namespace quantplan
