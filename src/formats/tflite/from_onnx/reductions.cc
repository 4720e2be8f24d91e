// Operators that sum, compare or normalise along axes.
#include <algorithm>
#include <format>
#include <set>

#include "src/formats/tflite/from_onnx/site.h"

namespace quantplan::tflite::from_onnx {
namespace {

Ints AxesFrom(int64_t first, int64_t rank) {
  const Ints all = SourceLayout(rank);
  return {all.begin() + std::min(first, rank), all.end()};
}

// Of a global pool, a Reduce or an ArgMax.
Ints ReducedAxes(const Node& node, const Source& source) {
  const int rank = source.RankOf(node.inputs[0]);
  if (node.op.starts_with("Global")) return AxesFrom(2, rank);
  if (node.op.starts_with("Arg")) return {FromStart(node.Int("axis", 0), rank)};
  std::set<int64_t> axes;
  if (const Tensor* listed = source.model.Constant(node.Input(1))) {
    for (const int64_t axis : listed->ToInt64s()) axes.insert(FromStart(axis, rank));
  }
  if (axes.empty() && node.Int("noop_with_empty_axes", 0) == 0) return AxesFrom(0, rank);
  return {axes.begin(), axes.end()};
}

bool KeepsAxes(const Node& node) { return node.Int("keepdims", 1) != 0; }

Ties ReductionTies(const Node& node, const Source& source) {
  return KeepsAxes(node) ? Ties{} : TiesDropping(ReducedAxes(node, source));
}

int EmitReduction(Site& s, Op code, int x, const Ints& axes, bool keep) {
  const Layout layout = s.Chosen();
  // The row of a one-row image goes with its length.
  const bool with_row = std::ranges::count(axes, 2) > 0;
  Ints positions;
  Shape shape;
  for (int64_t i = 0; i < std::ssize(layout); ++i) {
    const bool reduced =
        layout[i] == kUnitAxis ? with_row : std::ranges::count(axes, layout[i]) > 0;
    if (reduced) positions.push_back(i);
    if (!reduced || keep) shape.push_back(reduced ? 1 : s.Sizes(x)[i]);
  }
  const int y = s.Emit(code, {x, s.Integers(positions)}, shape);
  s.last().Edit<schema::ReduceT>().keep_rank = keep;
  return y;
}

void OutReduced(Site& s, int y, const Ints& axes) {
  s.Out(y, KeepsAxes(s.node()) ? s.Chosen() : Dropping(axes, s.Chosen()));
}

Rule Reduction(Op code) {
  const auto convert = [code](Site& s) {
    const Node& node = s.node();
    if (s.Has(1)) std::ignore = s.Fixed(1);
    const Ints axes = ReducedAxes(node, s.source());
    Require(!axes.empty(), "it reduces no axis");
    int x = s.In(0, s.Chosen());
    if (node.Is("ReduceL1")) x = s.Unary(Op::ABS, x);
    if (node.Is("ReduceL2") || node.Is("ReduceSumSquare")) x = s.Binary(Op::MUL, x, x);
    int y = EmitReduction(s, code, x, axes, KeepsAxes(node));
    if (node.Is("ReduceL2")) y = s.Unary(Op::SQRT, y);
    OutReduced(s, y, axes);
  };
  return {convert, ReductionTies};
}

// TFLite Micro cannot transpose indices, so they must come out in the source's order.
Ties IndexTies(const Node& node, const Source& source) {
  if (ReducedAxes(node, source) == Ints{1}) return ReductionTies(node, source);
  return {Tie::kSource, Tie::kSource};
}

// The result is int32, the only type that TFLite Micro gives.
template <typename Options>
Rule FindExtreme(Op code) {
  const auto convert = [code](Site& s) {
    Require(s.node().Int("select_last_index", 0) == 0, "it picks the last of equal values");
    const Ints axes = ReducedAxes(s.node(), s.source());
    const int x = s.In(0, s.Chosen());
    const int64_t position = Position(axes[0], s.Chosen());
    Shape shape = s.Sizes(x);
    shape.erase(shape.begin() + position);
    const int y = s.Emit(code, {x, s.Integers({position}, {})}, shape, Element::INT32);
    s.last().Edit<Options>().type = Element::INT32;
    OutReduced(s, y, axes);
  };
  return {convert, IndexTies};
}

// For the kernels that work along the last axis alone.
Ties LastAxisTies(const Node& node, const Source& source) {
  const int rank = source.RankOf(node.inputs[0]);
  const int64_t axis = FromStart(node.Int("axis", -1), rank);
  if (axis == rank - 1) return {Tie::kSource, Tie::kSource};
  if (axis == ChannelsLast(rank).back()) return {Tie::kChannelsLast, Tie::kChannelsLast};
  return {Tie::kAny, Tie::kFree};
}

Rule AlongLastAxis(Op code) {
  const auto convert = [code](Site& s) {
    const Node& node = s.node();
    Require(node.Int("p", 2) == 2, std::format("its norm is L{}", node.Int("p", 2)));
    const int64_t axis = FromStart(node.Int("axis", -1), std::ssize(s.InShape()));
    Layout layout = s.Chosen();
    if (layout.back() != axis) {
      layout = s.Held(node.inputs[0]);
      std::erase(layout, axis);
      layout.push_back(axis);
    }
    s.Out(s.Unary(code, s.In(0, layout)), layout);
    if (code == Op::SOFTMAX) s.last().Edit<schema::SoftmaxT>().beta = 1;
    if (code == Op::L2_NORMALIZATION) s.last().Edit<schema::L2NormT>();
  };
  return {convert, LastAxisTies};
}

// (x - mean) / sqrt(variance + epsilon), over some axes.
int Standardize(Site& s, const Ints& axes) {
  const int x = s.In(0, s.Chosen());
  const int mean = EmitReduction(s, Op::MEAN, x, axes, true);
  const int squares = s.Binary(Op::SQUARED_DIFFERENCE, x, mean);
  const int variance = EmitReduction(s, Op::MEAN, squares, axes, true);
  const int padded = s.Binary(Op::ADD, variance, s.Scalar(s.node().Get("epsilon", 1e-5F)));
  const int factor = s.Unary(Op::RSQRT, padded);
  return s.Binary(Op::MUL, s.Binary(Op::SUB, x, mean), factor);
}

void NormalizeLayer(Site& s) {
  const int64_t rank = std::ssize(s.InShape());
  int y = Standardize(s, AxesFrom(FromStart(s.node().Int("axis", -1), rank), rank));
  y = s.Binary(Op::MUL, y, s.Operand(s.node().inputs[1], s.Chosen()));
  if (s.Has(2)) y = s.Binary(Op::ADD, y, s.Operand(s.node().inputs[2], s.Chosen()));
  s.Out(y, s.Chosen());
}

void NormalizeInstance(Site& s) {
  const int64_t rank = std::ssize(s.InShape());
  int y = Standardize(s, AxesFrom(2, rank));
  Shape channels(rank - 1, 1);
  channels[0] = s.InShape()[1];
  const auto term = [&](size_t input) {
    return s.Operand(s.node().inputs[input], s.Fixed(input).Reshaped(channels), s.Chosen());
  };
  y = s.Binary(Op::MUL, y, term(1));
  s.Out(s.Binary(Op::ADD, y, term(2)), s.Chosen());
}

}  // namespace

// Without its channels, what is left is in the source's order either way.
Ties TiesDropping(const Ints& axes) {
  if (std::ranges::count(axes, 1) > 0) return {Tie::kFree, Tie::kSource};
  if (std::ranges::count(axes, 0) > 0) return {Tie::kSource, Tie::kSource};
  return {};
}

Rules ReductionRules() {
  return {
      {"ArgMax", FindExtreme<schema::ArgMaxT>(Op::ARG_MAX)},
      {"ArgMin", FindExtreme<schema::ArgMinT>(Op::ARG_MIN)},
      {"GlobalAveragePool", Reduction(Op::MEAN)},
      {"GlobalMaxPool", Reduction(Op::REDUCE_MAX)},
      {"InstanceNormalization", {NormalizeInstance}},
      {"LayerNormalization", {NormalizeLayer}},
      {"LogSoftmax", AlongLastAxis(Op::LOG_SOFTMAX)},
      {"LpNormalization", AlongLastAxis(Op::L2_NORMALIZATION)},
      {"ReduceL1", Reduction(Op::SUM)},
      {"ReduceL2", Reduction(Op::SUM)},
      {"ReduceMax", Reduction(Op::REDUCE_MAX)},
      {"ReduceMean", Reduction(Op::MEAN)},
      {"ReduceMin", Reduction(Op::REDUCE_MIN)},
      {"ReduceSum", Reduction(Op::SUM)},
      {"ReduceSumSquare", Reduction(Op::SUM)},
      {"Softmax", AlongLastAxis(Op::SOFTMAX)},
  };
}

}  // namespace quantplan::tflite::from_onnx
