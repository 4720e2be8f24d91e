// An ONNX model made ready for conversion.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "src/model/model.h"
#include "src/runtime/session.h"

namespace quantplan::tflite::from_onnx {

// Not an ONNX operator: it sees the channels as `group` rows of a matrix, and transposes that.
inline constexpr const char* kShuffleChannels = "ShuffleChannels";

struct Source {
  // Folds what depends on shapes and constants alone, and simplifies the rest.
  Source(Model original, const Tensors& sample);

  [[nodiscard]] const Shape& ShapeOf(const std::string& tensor) const {
    return trace.at(tensor).shape;
  }
  [[nodiscard]] int RankOf(const std::string& tensor) const {
    return static_cast<int>(ShapeOf(tensor).size());
  }
  // The value of a float constant that has one element.
  [[nodiscard]] std::optional<float> Scalar(const std::string& tensor) const;
  // Null unless a node of that kind writes the tensor.
  [[nodiscard]] const Node* Producer(const std::string& tensor, std::string_view op) const;

  Model model;
  Trace trace;
  // Tensors that were simplified away, and the tensor that stands for each.
  std::map<std::string, std::string> replaced;
};

// Replaces groups of nodes that spell out one operator by that operator.
void FusePatterns(Source& source);

// For an axis that may count from the end.
inline int64_t FromStart(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

}  // namespace quantplan::tflite::from_onnx
