// Convolution2DTransposeBias     ->  TRANSPOSE_CONV, which has an integer kernel
// BATCH_MATMUL by a constant     ->  FULLY_CONNECTED, which has a scale for each channel
// AVERAGE_POOL_2D of everything  ->  MEAN, whose small result gets a grid of its own
// layer, ADD of a bias, RELU     ->  one operator, so that only its result is rounded
//
// Each layer also gets a bias of its own, since rounding corrects it and scales it by the input.
#include <algorithm>
#include <array>
#include <cstring>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/passes.h"
#include "src/passes/fold.h"

namespace quantplan::tflite {
namespace {

void ReplaceMediaPipeConvolution(Operator& op, Subgraph& graph) {
  std::array<int32_t, 3> fields{};  // Padding (1 is SAME), then the strides across and down.
  if (op.custom_options.size() >= sizeof(fields))
    std::memcpy(fields.data(), op.custom_options.data(), sizeof(fields));
  const Variable result = graph.tensors[op.outputs[0]];
  if (op.Input(1) == kAbsent || std::ranges::min(fields) < 1 || result.rank() != 4 ||
      std::ranges::min(result.Sizes()) < 1) {
    throw InputError("{} needs weights, a padding, strides and a result of fixed shape", op.Name());
  }
  const int shape = AddConstant(graph, result.name + "/shape", Int32s(result.shape));
  op = MakeOperator(Op::TRANSPOSE_CONV, {shape, op.inputs[1], op.inputs[0], op.Input(2)},
                    op.outputs[0]);
  auto& options = op.Edit<schema::TransposeConvT>();
  options.padding = fields[0] == 1 ? schema::Padding::SAME : schema::Padding::VALID;
  options.stride_w = fields[1];
  options.stride_h = fields[2];
}

// `matrices` holds the weights made so far, so that operators go on sharing them.
void ReplaceProduct(Operator& op, Subgraph& graph, std::map<std::pair<int, bool>, int>& matrices) {
  const auto options = op.Get<schema::BatchMatMulT>();
  if (op.Input(1) == kAbsent || options.transpose_a) return;
  const Tensor right = graph.tensors[op.inputs[1]].data;
  const int rank = graph.tensors[op.inputs[0]].rank();
  if (right.type() != Type::kFloat || right.rank() < 2 || right.rank() > rank) return;
  const Shape shape(right.shape().end() - 2, right.shape().end());
  if (ElementCount(shape) != right.size()) return;

  const auto [matrix, is_new] = matrices.try_emplace({op.inputs[1], options.transpose_b});
  if (is_new) {
    matrix->second =
        AddConstant(graph, graph.tensors[op.inputs[1]].name,
                    Permuted(right.Reshaped(shape), options.transpose_b ? Ints{0, 1} : Ints{1, 0}));
  }
  op = MakeOperator(Op::FULLY_CONNECTED, {op.inputs[0], matrix->second}, op.outputs[0]);
  op.Edit<schema::FullyConnectedT>().keep_rank = rank > 2;
}

void ReplaceGlobalPool(Operator& op, Subgraph& graph) {
  const auto pool = op.Get<schema::PoolT>();
  const Shape input = graph.tensors[op.inputs[0]].Sizes();
  const bool one_window = pool.padding == schema::Padding::VALID ||
                          (pool.stride_h >= pool.height && pool.stride_w >= pool.width);
  if (input.size() != 4 || input[1] != pool.height || input[2] != pool.width || !one_window ||
      pool.fused != Fused::NONE) {
    return;
  }
  const int axes = AddConstant(graph, graph.tensors[op.outputs[0]].name + "/axes", Int32s({1, 2}));
  op = MakeOperator(Op::MEAN, {op.inputs[0], axes}, op.outputs[0]);
  op.Edit<schema::ReduceT>().keep_rank = true;
}

void GiveOwnBias(Operator& op, Subgraph& graph, const Flow& flow) {
  const LayerForm form = *LayerFormOf(op, graph);
  const int bias = op.Input(form.bias);
  if (bias != kAbsent && flow.SoleReader(bias) != kAbsent) return;
  const Variable& weights = graph.tensors[op.inputs[1]];
  op.inputs.resize(form.bias + 1, kAbsent);
  op.inputs[form.bias] =
      bias == kAbsent ? AddConstant(graph, weights.name + "/bias",
                                    Tensor(Type::kFloat, {weights.shape[form.axis]}))
                      : AddConstant(graph, graph.tensors[bias].name, graph.tensors[bias].data);
}

bool AbsorbBias(Operator& op, const Operator& add, Subgraph& graph) {
  const std::optional<LayerForm> form = LayerFormOf(op, graph);
  if (!form || add.code != Op::ADD || add.inputs.size() != 2 || add.inputs[1] == kAbsent)
    return false;
  const Tensor term = graph.tensors[add.inputs[add.inputs[0] == op.outputs[0] ? 1 : 0]].data;
  Tensor& bias = graph.tensors[op.inputs[form->bias]].data;
  if (term.type() != Type::kFloat || term.rank() == 0 || term.size() != bias.size() ||
      term.shape().back() != bias.size() || term.rank() > graph.tensors[op.outputs[0]].rank()) {
    return false;
  }
  if (std::ranges::any_of(term.floats(), IsMaskValue)) return false;  // No integer bias holds one.
  bias = bias.Clone();
  for (int64_t c = 0; c < bias.size(); ++c) bias.floats()[c] += term.floats()[c];
  *FusedActivation(op) = add.Get<schema::AddT>().fused;
  return true;
}

bool AbsorbActivation(Operator& op, const Operator& next) {
  static const std::map<Op, Fused> kClamps = {
      {Op::RELU, Fused::RELU}, {Op::RELU6, Fused::RELU6}, {Op::RELU_N1_TO_1, Fused::RELU_N1_TO_1}};
  if (!kClamps.contains(next.code)) return false;
  *FusedActivation(op) = kClamps.at(next.code);
  return true;
}

}  // namespace

void Simplify(Subgraph& graph) {
  NameTensors(graph);
  std::map<std::pair<int, bool>, int> matrices;
  for (Operator& op : graph.operators) {
    if (IsMediaPipeConvolution(op)) ReplaceMediaPipeConvolution(op, graph);
    if (op.code == Op::BATCH_MATMUL) ReplaceProduct(op, graph, matrices);
    if (op.code == Op::AVERAGE_POOL_2D) ReplaceGlobalPool(op, graph);
  }
  const Flow flow(graph);
  for (Operator& op : graph.operators) {
    if (op.outputs.empty() || !FusedActivation(op)) continue;
    if (LayerFormOf(op, graph)) GiveOwnBias(op, graph, flow);
    while (*FusedActivation(op) == Fused::NONE && flow.SoleReader(op.outputs[0]) != kAbsent) {
      Operator& next = graph.operators[flow.SoleReader(op.outputs[0])];
      if (next.outputs.empty() || next.inputs[0] == kAbsent) break;
      if (!AbsorbBias(op, next, graph) && !AbsorbActivation(op, next)) break;
      op.outputs = std::exchange(next.outputs, {});
    }
  }
  Prune(graph);
  NameTensors(graph);
}

}  // namespace quantplan::tflite
