// Products of matrices: FULLY_CONNECTED if the right one is a constant, and else BATCH_MATMUL.
#include <algorithm>

#include "src/formats/tflite/from_onnx/site.h"

namespace quantplan::tflite::from_onnx {
namespace {

bool IsDense(const Node& node, const Source& source) {
  const Tensor* weights = source.model.Constant(node.Input(1));
  return (node.Is("Gemm") || node.Is("MatMul")) && weights && weights->rank() == 2;
}

// As [outputs, inputs], with the inputs in the order that they have in memory.
int DenseWeights(Site& s) {
  const Node& node = s.node();
  Tensor weights = s.Fixed(1);
  if (node.Int("transB", 0) == 0) weights = Permuted(weights, {1, 0});
  const Node* flatten = s.source().model.graph.Producer(node.inputs[0]);
  if (flatten && FlattensForDense(*flatten, s.source())) {
    Shape shape = s.source().ShapeOf(flatten->inputs[0]);
    shape[0] = weights.shape()[0];
    weights =
        Permuted(weights.Reshaped(shape), FlattenedOrder(*flatten, s)).Reshaped(weights.shape());
  }
  return s.Parameter(node.inputs[1], weights);
}

// The layout of an operand, as a stack of matrices with at least that rank.
Layout AsMatrices(int64_t own_rank, int64_t rank) {
  Layout layout = SourceLayout(own_rank);
  layout.insert(layout.begin(), std::max<int64_t>(0, rank - own_rank), kUnitAxis);
  return layout;
}

Layout SwapLastTwo(Layout layout) {
  std::swap(layout.rbegin()[0], layout.rbegin()[1]);
  return layout;
}

int Dense(Site& s, bool with_bias) {
  Layout layout = AsMatrices(std::ssize(s.InShape()), 2);
  if (s.node().Int("transA", 0) != 0) layout = SwapLastTwo(layout);
  const int x = s.In(0, layout);
  const int weights = DenseWeights(s);
  Shape shape = s.Sizes(x);
  shape.back() = s.OutShape().back();
  const int bias =
      with_bias ? s.Parameter(s.node().inputs[2], s.Fixed(2)) : s.ZeroBias(shape.back());
  const int y = s.Emit(Op::FULLY_CONNECTED, {x, weights, bias}, shape);
  s.last().Edit<schema::FullyConnectedT>().keep_rank = shape.size() > 2;
  return y;
}

int MultiplyStacks(Site& s) {
  const Node& node = s.node();
  const int64_t rank = std::max<int64_t>({2, std::ssize(s.InShape(0)), std::ssize(s.InShape(1))});
  Layout left = AsMatrices(std::ssize(s.InShape(0)), rank);
  Layout right = AsMatrices(std::ssize(s.InShape(1)), rank);
  if (node.Int("transA", 0) != 0) left = SwapLastTwo(left);
  // A vector on the right is a column.
  if (node.Int("transB", 0) != 0 || s.InShape(1).size() == 1) right = SwapLastTwo(right);

  Shape shape = ShapeIn(left, s.InShape(0));
  const Shape other = ShapeIn(right, s.InShape(1));
  std::transform(shape.begin(), shape.end() - 2, other.begin(), shape.begin(), std::ranges::max);
  shape.back() = other.back();

  // The kernel can read the right one transposed, which saves a TRANSPOSE in attention.
  const bool transposed = !SameMemory(s.Held(node.inputs[1]), right, s.InShape(1));
  const int a = s.In(0, left);
  const int b = s.In(1, transposed ? SwapLastTwo(right) : right);
  const int y = s.Emit(Op::BATCH_MATMUL, {a, b}, shape);
  s.last().Edit<schema::BatchMatMulT>().transpose_b = transposed;
  return y;
}

// alpha A B + beta C. MatMul is the case with neither attribute, and no C.
void Multiply(Site& s) {
  const Node& node = s.node();
  const Layout layout = SourceLayout(std::ssize(s.OutShape()));
  const float alpha = node.Get("alpha", 1.0F);
  const float beta = node.Get("beta", 1.0F);
  const bool dense = IsDense(node, s.source());
  const bool with_bias =
      dense && s.Data(2) && s.InShape(2) == Shape{s.OutShape().back()} && alpha == 1 && beta == 1;

  int y = dense ? Dense(s, with_bias) : MultiplyStacks(s);
  if (alpha != 1) y = s.Binary(Op::MUL, y, s.Scalar(alpha));
  if (s.Has(2) && !with_bias) {
    int term = s.Operand(node.inputs[2], layout);
    if (beta != 1) term = s.Binary(Op::MUL, term, s.Scalar(beta));
    y = s.Binary(Op::ADD, y, term);
  }
  s.Out(y, layout);
}

}  // namespace

bool FlattensForDense(const Node& node, const Source& source) {
  if (!node.Is("Flatten") && !node.Is("Reshape")) return false;
  const std::string& rows = node.outputs[0];
  const Shape& from = source.ShapeOf(node.inputs[0]);
  const Shape& to = source.ShapeOf(rows);
  if (from.size() < 3 || to.size() != 2 || to[0] != from[0] || source.model.IsOutput(rows))
    return false;
  return std::ranges::all_of(source.model.graph.Consumers(rows), [&](const Node* reader) {
    return IsDense(*reader, source) && reader->Int("transA", 0) == 0 && reader->Input(2) != rows;
  });
}

Ints FlattenedOrder(const Node& node, const Site& site) {
  Ints order = site.Held(node.inputs[0]);
  std::erase(order, 0);
  order.insert(order.begin(), 0);
  return order;
}

Rules ProductRules() {
  const Rule rule = {Multiply, Rule::Tied(Tie::kSource)};
  return {{"Gemm", rule}, {"MatMul", rule}};
}

}  // namespace quantplan::tflite::from_onnx
