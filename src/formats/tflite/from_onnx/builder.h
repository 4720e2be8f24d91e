// Builds a TFLite graph with fixed shapes. Tensors are known by their indices.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "src/formats/tflite/edit.h"
#include "src/model/model.h"

namespace quantplan::tflite::from_onnx {

class Builder {
 public:
  // New names keep clear of the model's. With `open_batch`, RESHAPE infers its first size, so that
  // the graph also serves larger batches.
  Builder(const Model& model, bool open_batch) : fresh_(model), open_batch_(open_batch) {}

  [[nodiscard]] Shape Sizes(int tensor) const { return graph_.tensors[tensor].Sizes(); }

  int Floats(const Tensor& data);
  int Scalar(float value) { return Floats(Tensor::Floats({1}, {&value, 1})); }
  int Integers(const Ints& values, const Shape& shape);
  int Integers(const Ints& values) { return Integers(values, {std::ssize(values)}); }
  // A constant that stands for one of the source's. Equal ones of one name are one tensor.
  int Parameter(const std::string& name, const Tensor& data);

  int AddTensor(const Shape& shape, Element type = Element::FLOAT32);
  // These return the result of the operator that they add, which is then last().
  int Emit(Op code, std::vector<int> inputs, const Shape& shape, Element type = Element::FLOAT32);
  int Unary(Op code, int x) { return Emit(code, {x}, Sizes(x)); }
  int Binary(Op code, int a, int b);
  Operator& last() { return graph_.operators.back(); }

  // These add nothing if they would change nothing.
  int Reshape(int x, const Shape& shape);
  // Sees x as having `shape`. The result has the elements in their new order, in any shape.
  int Transpose(int x, const Shape& shape, const Ints& order);
  int Slice(int x, const Ints& begin, const Shape& shape);
  int Concatenate(std::vector<int> parts, int64_t axis);
  // `code` is PAD, PADV2 or MIRROR_PAD.
  int Pad(Op code, int x, const Ints& before, const Ints& after);
  // Pads with copies of the elements at the edge.
  int Replicate(int x, const Ints& before, const Ints& after);

 protected:
  // A RESHAPE, even if the shape is the same.
  int Copy(int x, const Shape& shape);
  // The tensor that RESHAPEs made this one from.
  [[nodiscard]] int Origin(int tensor) const;

  Subgraph graph_;
  NameSource fresh_;

 private:
  int EmitTranspose(int x, const Shape& shape, const Ints& order);

  bool open_batch_;
  std::map<std::string, std::vector<int>> parameters_;
  std::map<int, int> origins_;
  std::map<std::pair<int, Shape>, int> reshaped_;
  std::map<std::pair<int, Ints>, int> transposed_;
};

}  // namespace quantplan::tflite::from_onnx
