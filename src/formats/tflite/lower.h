// From a float TFLite graph to ONNX operators.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "src/formats/tflite/file.h"
#include "src/model/model.h"

namespace quantplan::tflite {

// What in the ONNX model stands for what in the TFLite graph.
struct Links {
  // By tensor: the ONNX tensor that it is first computed as. Empty for a constant.
  Names values;
  // By tensor: whether that one is NCHW.
  std::vector<bool> transposed;
  // An ONNX tensor that is only another one in a different layout, and that other one.
  std::map<std::string, std::string> views;
  // By operator: the names of the nodes that do its work. Those that make views are left out.
  std::vector<Names> nodes;
  // By operator and position of the input: the constant that holds weights or a bias.
  std::map<std::pair<int, int>, std::string> parameters;

  // The tensor that is not a view, and that this one shows.
  [[nodiscard]] std::string Viewed(std::string tensor) const {
    while (views.contains(tensor)) tensor = views.at(tensor);
    return tensor;
  }
};

struct Lowered {
  Model model;
  Links links;
};

// Throws InputError, naming every operator that has no rule.
void RequireRules(const Subgraph& graph);

// The graph's tensors must have names of their own. Throws InputError.
Lowered Lower(const Subgraph& graph);

}  // namespace quantplan::tflite
