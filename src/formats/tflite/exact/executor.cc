#include "src/formats/tflite/exact/executor.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/encoding.h"

namespace quantplan::tflite {

ExactExecutor::ExactExecutor(std::string_view tflite, Names transposed_ports)
    : interpreter_(std::move(ParseFile(tflite).graphs[0])),
      transposed_ports_(std::move(transposed_ports)) {}

ExactExecutor::ExactExecutor(std::string_view tflite, const Model& simulation,
                             const Structure& structure, const Names& inner)
    : ExactExecutor(tflite, structure.deployment->transposed_ports) {
  inner_ = FindInnerTensors(graph(), simulation, structure, inner);
}

bool ExactExecutor::IsTransposed(const Variable& port) const {
  return std::ranges::count(transposed_ports_, port.name) > 0;
}

std::vector<Tensor> ExactExecutor::Encoded(const Tensors& feed) const {
  std::vector<Tensor> inputs;
  for (const int t : graph().inputs) {
    const Variable& port = graph().tensors[t];
    Tensor values = feed.at(port.name);
    if (IsTransposed(port) && values.rank() == 4) values = Permuted(values, {0, 2, 3, 1});
    if (!std::ranges::equal(values.shape(), port.shape)) {
      throw InputError("the input '{}' of the .tflite file is {}, and a sample is {}", port.name,
                       ShapeText(port.Sizes()), ShapeText(values.shape()));
    }
    if (const Encoding encoding = EncodingOf(port); encoding.bits != kFloatBits) {
      const Quantizer quantizer = encoding.quantizer();
      const Tensor codes(Type::kInt32, values.shape());
      std::ranges::transform(values.Cast(Type::kFloat).floats(), codes.As<int32_t>().begin(),
                             [&](float value) { return quantizer.Quantize(value); });
      values = codes;
    }
    inputs.push_back(values.Cast(TypeOf(port.type)));
  }
  return inputs;
}

Tensors ExactExecutor::Run(const Tensors& feed) const {
  const std::vector<Tensor> values =
      inner_.empty() ? interpreter_.Run(Encoded(feed)) : RunForAll(feed);
  Tensors outputs;
  for (const int t : graph().outputs) {
    const Variable& port = graph().tensors[t];
    outputs[port.name] = Decoded(port, values[t], IsTransposed(port));
  }
  for (const auto& [name, read] : inner_) outputs[name] = read(feed, values);
  return outputs;
}

std::vector<Tensor> ExactExecutor::RunForAll(const Tensors& feed) const {
  return interpreter_.Run(Encoded(feed), Interpreter::Keep::kAll);
}

Tensor Decoded(const Variable& tensor, const Tensor& values, bool transposed) {
  Tensor ordered = transposed ? Permuted(values, {0, 3, 1, 2}) : values;
  const Encoding encoding = EncodingOf(tensor);
  if (encoding.bits == kFloatBits) return ordered;
  const Tensor reals = ordered.Cast(Type::kFloat);
  const auto zero_point = static_cast<float>(encoding.zero_point);
  for (float& value : reals.floats()) value = encoding.scale * (value - zero_point);
  return reals;
}

}  // namespace quantplan::tflite
