#include "tests/support/models.h"

#include <onnx/defs/parser.h>

#include <cmath>
#include <random>
#include <stdexcept>

#include "src/base/text.h"
#include "src/formats/onnx/onnx.h"
#include "src/runtime/session.h"

namespace quantplan {

Tensor RandomTensor(Shape shape, unsigned seed, float deviation) {
  return RandomTensors({{"", std::move(shape)}}, seed, deviation).at("");
}

Tensors RandomTensors(const Shapes& shapes, unsigned seed, float deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  Tensors tensors;
  for (const auto& [name, shape] : shapes) {
    const Tensor& tensor = tensors[name] = Tensor(Type::kFloat, shape);
    for (float& value : tensor.floats()) value = normal(random);
  }
  return tensors;
}

Tensor FloatTensor(Shape shape, const std::vector<float>& values) {
  if (ElementCount(shape) != std::ssize(values)) {
    throw std::logic_error("the values do not fill the shape " + ShapeText(shape));
  }
  return Tensor::Floats(std::move(shape), values);
}

std::vector<float> ValuesOf(const Tensor& tensor) {
  const Tensor floats = tensor.Cast(Type::kFloat);
  return {floats.floats().begin(), floats.floats().end()};
}

std::string OnnxBytes(const std::string& text, const Tensors& constants) {
  const std::string whole =
      (Trim(text).starts_with('<') ? "" : R"(<ir_version: 10, opset_import: ["" : 21]>)") + text;
  onnx::ModelProto proto;
  const auto status = onnx::OnnxParser::Parse(proto, whole.c_str());
  if (!status.IsOK()) throw std::logic_error(status.ErrorMessage());
  for (const auto& [name, tensor] : constants) {
    onnx::TensorProto& constant = *proto.mutable_graph()->add_initializer();
    constant.set_name(name);
    constant.set_data_type(static_cast<int>(tensor.type()));
    constant.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
    constant.set_raw_data(tensor.bytes());
  }
  return proto.SerializeAsString();
}

Model ParseModel(const std::string& text, const Tensors& constants) {
  return ReadOnnx(OnnxBytes(text, constants));
}

Tensors RunModel(const Model& model, const Tensors& feed) {
  return Session(model, Session::Rewrites::kNone).Run(feed);
}

double LargestDifference(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return INFINITY;
  double largest = 0;
  const auto first = a.floats();
  const auto second = b.floats();
  for (size_t i = 0; i < first.size(); ++i) {
    const double difference = std::abs(first[i] - second[i]);
    if (std::isnan(difference)) return INFINITY;
    largest = std::max(largest, difference);
  }
  return largest;
}

}  // namespace quantplan
