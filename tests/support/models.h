// Small models written as text, and seeded data to run them on:
//
//   const Model model = ParseModel(R"(g (float[N, 3] x) => (float[N, 4] y) { y = MatMul(x, w) })",
//                                  RandomTensors({{"w", {3, 4}}}));
//   const Tensor y = RunModel(model, RandomTensors({{"x", {5, 3}}}, 1)).at("y");
#pragma once

#include <map>
#include <string>
#include <vector>

#include "src/base/files.h"  // ScratchFolder is the temporary folder that removes itself.
#include "src/model/model.h"

namespace quantplan {

using Shapes = std::map<std::string, Shape>;

// Normally distributed about zero.
Tensor RandomTensor(Shape shape, unsigned seed = 0, float deviation = 1);
// No two of them share their values.
Tensors RandomTensors(const Shapes& shapes, unsigned seed = 0, float deviation = 1);
Tensor FloatTensor(Shape shape, const std::vector<float>& values);
std::vector<float> ValuesOf(const Tensor& tensor);

// A serialized model from ONNX's text syntax, with `constants` as further initializers. Text with
// no "<ir_version: ...>" header gets opset 21. A node is named as in `[conv] y = Conv(x, w)`.
std::string OnnxBytes(const std::string& text, const Tensors& constants = {});
Model ParseModel(const std::string& text, const Tensors& constants = {});

// Every output, with each node run as it is written.
Tensors RunModel(const Model& model, const Tensors& feed);

// Of two float tensors. Infinite if their shapes differ or either holds a NaN.
double LargestDifference(const Tensor& a, const Tensor& b);

}  // namespace quantplan
