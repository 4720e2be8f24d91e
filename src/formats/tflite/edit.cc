#include "src/formats/tflite/edit.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <set>
#include <span>

namespace quantplan::tflite {

Flow::Flow(const Subgraph& graph)
    : writer(graph.tensors.size(), kAbsent), readers(writer.size()), is_output(writer.size()) {
  for (int i = 0; const Operator& op : graph.operators) {
    for (const int t : op.inputs) {
      if (t != kAbsent) readers[t].push_back(i);
    }
    for (const int t : op.outputs) writer[t] = i;
    ++i;
  }
  for (const int t : graph.outputs) is_output[t] = true;
}

int Flow::SoleReader(int tensor) const {
  return readers[tensor].size() == 1 && !is_output[tensor] ? readers[tensor][0] : kAbsent;
}

void SetData(Variable& tensor, const Tensor& data) {
  tensor.data = data;
  tensor.shape.assign(data.shape().begin(), data.shape().end());
  tensor.open_shape.clear();
  tensor.quantization.reset();
  tensor.type = *std::ranges::find(schema::EnumValuesElement(), data.type(), TypeOf);
}

int AddConstant(Subgraph& graph, const std::string& name, const Tensor& data) {
  Variable tensor;
  tensor.name = name;
  SetData(tensor, data);
  graph.tensors.push_back(std::move(tensor));
  return static_cast<int>(graph.tensors.size()) - 1;
}

int AddLike(Subgraph& graph, int tensor, const std::string& suffix) {
  Variable copy = graph.tensors[tensor];
  copy.name += suffix;
  copy.data = {};
  copy.is_transposed_port = false;
  copy.source_type.reset();
  graph.tensors.push_back(std::move(copy));
  return static_cast<int>(graph.tensors.size()) - 1;
}

Operator MakeOperator(Op code, std::vector<int> inputs, int output) {
  Operator op;
  op.code = code;
  op.inputs = std::move(inputs);
  op.outputs = {output};
  FusedActivation(op);  // Gives it the options that its kernel expects.
  return op;
}

Fused* FusedActivation(Operator& op) {
  switch (op.code) {
    case Op::CONV_2D:
      return &op.Edit<schema::ConvT>().fused;
    case Op::DEPTHWISE_CONV_2D:
      return &op.Edit<schema::DepthwiseT>().fused;
    case Op::TRANSPOSE_CONV:
      return &op.Edit<schema::TransposeConvT>().fused;
    case Op::FULLY_CONNECTED:
      return &op.Edit<schema::FullyConnectedT>().fused;
    case Op::ADD:
      return &op.Edit<schema::AddT>().fused;
    case Op::SUB:
      return &op.Edit<schema::SubT>().fused;
    case Op::MUL:
      return &op.Edit<schema::MulT>().fused;
    default:
      return nullptr;
  }
}

void Prune(Subgraph& graph) {
  std::set<int> needed(graph.outputs.begin(), graph.outputs.end());
  std::vector<Operator> kept;
  for (Operator& op : graph.operators | std::views::reverse) {
    if (std::ranges::none_of(op.outputs, [&](int t) {
          return needed.contains(t) && !graph.tensors[t].is_constant();
        }))
      continue;
    needed.insert(op.inputs.begin(), op.inputs.end());
    kept.push_back(std::move(op));
  }
  std::ranges::reverse(kept);
  graph.operators = std::move(kept);
}

void NameTensors(Subgraph& graph) {
  std::set<int> named = {kAbsent};
  std::set<std::string> taken;
  const auto name = [&](const std::vector<int>& tensors, bool shorten) {
    for (const int t : tensors) {
      if (!named.insert(t).second) continue;
      std::string& text = graph.tensors[t].name;
      if (shorten) text = text.substr(0, text.find(';'));
      if (text.empty()) text = "tensor_" + std::to_string(t);
      while (!taken.insert(text).second) text += "_" + std::to_string(t);
    }
  };
  name(graph.inputs, false), name(graph.outputs, false);
  for (const Operator& op : graph.operators) name(op.outputs, true);
  for (const Operator& op : graph.operators) name(op.inputs, true);
}

Tensor Permuted(const Tensor& tensor, const Ints& order) {
  Shape shape;
  Ints sources(tensor.size() > 0 ? 1 : 0);
  for (const int64_t axis : order) {
    const int64_t size = shape.emplace_back(tensor.shape()[axis]);
    const int64_t stride = ElementCount(std::span(tensor.shape()).subspan(axis + 1));
    Ints refined;
    refined.reserve(sources.size() * size);
    for (const int64_t source : sources) {
      for (int64_t i = 0; i < size; ++i) refined.push_back(source + i * stride);
    }
    sources = std::move(refined);
  }
  Tensor result(tensor.type(), shape);
  const int width = BitsOf(tensor.type()) / 8;
  const char* from = tensor.bytes().data();
  for (char* to = result.As<char>().data(); const int64_t source : sources) {
    std::memcpy(to, from + source * width, width);
    to += width;
  }
  return result;
}

Tensor Unpacked(const Tensor& data) {
  if (data.type() != Type::kInt4) return data;
  Tensor wide(Type::kInt8, data.shape());
  for (int64_t i = 0; i < data.size(); ++i) {
    const int nibble = data.As<uint8_t>()[i / 2] >> (i % 2 * 4) & 0xF;
    wide.As<int8_t>()[i] = static_cast<int8_t>((nibble ^ 8) - 8);
  }
  return wide;
}

Ints Inverse(const Ints& order) {
  Ints inverse(order.size());
  for (int64_t i = 0; const int64_t axis : order) inverse[axis] = i++;
  return inverse;
}

Tensor Int32s(const std::vector<int32_t>& values) {
  return Tensor::Integers(Type::kInt32, {std::ssize(values)}, values);
}

}  // namespace quantplan::tflite
