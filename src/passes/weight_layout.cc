#include "src/passes/weight_layout.h"

#include <algorithm>

namespace quantplan {

std::optional<int> WeightAxis(const Node& node, const Model& model) {
  const Tensor* weights = model.Constant(node.Input(1));
  if (!weights || weights->type() != Type::kFloat || weights->rank() < 2 || weights->size() == 0 ||
      model.Constant(node.Input(0))) {
    return std::nullopt;
  }
  if (node.Is("Conv")) return 0;
  if (node.Is("ConvTranspose")) return 1;
  if (node.Is("Gemm")) return node.Int("transB", 0) ? 0 : 1;
  if (node.Is("MatMul") && weights->rank() == 2) return 1;
  return std::nullopt;
}

Matrix ChannelRows(const Tensor& weights, int axis) {
  const Shape& shape = weights.shape();
  const int64_t inner = ElementCount(std::span(shape).subspan(axis + 1));
  Matrix rows(shape[axis], weights.size() / shape[axis]);
  const float* from = weights.floats().data();
  for (int64_t column = 0; column < rows.columns; column += inner) {
    for (int64_t channel = 0; channel < rows.rows; ++channel, from += inner) {
      std::copy_n(from, inner, &rows(channel, column));
    }
  }
  return rows;
}

Tensor ScaleChannels(const Tensor& weights, int axis, std::span<const float> factors) {
  Matrix rows = ChannelRows(weights, axis);
  for (int64_t channel = 0; channel < rows.rows; ++channel) {
    for (float& weight : rows.Row(channel)) weight *= factors[channel];
  }
  return Tensor::Floats(weights.shape(), FromChannelRows(rows.values, weights.shape(), axis));
}

}  // namespace quantplan
