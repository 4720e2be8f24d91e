// Reads tensors of the ONNX model that simulates a file from a run of the file itself.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "src/formats/tflite/file.h"
#include "src/model/model.h"
#include "src/passes/structure.h"

namespace quantplan::tflite {

// Takes a run's feed, and the values of all the file's tensors by index.
using InnerReader = std::function<Tensor(const Tensors&, const std::vector<Tensor>&)>;

// Each reader gives real numbers, in the shape and layout that the simulation has. The names must
// be those of the structure's activations. Throws InputError for one that the file cannot give.
std::map<std::string, InnerReader> FindInnerTensors(const Subgraph& graph, const Model& simulation,
                                                    const Structure& structure, const Names& names);

}  // namespace quantplan::tflite
