#include "src/passes/weight_layout.h"

#include <algorithm>

namespace quantplan {

std::optional<int> WeightAxis(const Node& node, const Model& model) {
  const Tensor* weights = model.Constant(node.Input(1));
  if (!weights || weights->type() != Type::kFloat || weights->rank() < 2 || weights->size() == 0 ||
      model.Constant(node.Input(0))) {
    return std::nullopt;
  }
  const bool layer = node.Is("Conv") || node.Is("ConvTranspose") || node.Is("Gemm") ||
                     (node.Is("MatMul") && weights->rank() == 2);
  return layer ? AxisAsInput(node, 1, weights->rank()) : std::nullopt;
}

std::optional<int> AxisAsInput(const Node& node, size_t index, int rank) {
  if (node.Is("Conv") && index == 1) return 0;
  if (node.Is("ConvTranspose") && index == 1) return 1;
  if (node.Is("Gemm") && index == 0) return node.Int("transA", 0) ? 1 : 0;
  if (node.Is("Gemm") && index == 1) return node.Int("transB", 0) ? 0 : 1;
  if (node.Is("MatMul")) return index == 0 ? rank - 2 : rank - 1;
  if (node.Is("Einsum")) return rank - 1;
  if ((node.Is("LSTM") || node.Is("GRU") || node.Is("RNN")) && (index == 1 || index == 2)) return 1;
  if (node.Is("Gather") && index == 0) return (node.Int("axis", 0) % rank + rank) % rank;
  if (node.domain != "com.microsoft") return std::nullopt;
  if (node.op == "EmbedLayerNormalization" && index >= 2 && index <= 4) return 0;
  if ((node.op == "Attention" || node.op == "FusedMatMul") && index == 1) return rank - 1;
  return std::nullopt;
}

Matrix ChannelRows(const Tensor& weights, int axis) {
  const Shape& shape = weights.shape();
  const int64_t inner = ElementCount(std::span(shape).subspan(axis + 1));
  Matrix rows(shape[axis], weights.size() / shape[axis]);
  SwapOuterAxes(weights.floats().data(), ElementCount(std::span(shape).first(axis)), rows.rows,
                inner, rows.values.data());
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
