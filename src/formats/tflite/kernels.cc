#include "src/formats/tflite/kernels.h"

#include <algorithm>
#include <array>

namespace quantplan::tflite {
namespace {

using enum GridRule;

constexpr unsigned kFirst = 0b1, kSecond = 0b10, kThird = 0b100, kBoth = 0b11, kAll = ~0U;
constexpr bool kDelicate = true;

// clang-format off
constexpr auto kKernels = std::to_array<Kernel>({
    // operator                   result   operands versions  widest
    {Op::CONV_2D,                 kOwn,    kFirst,  3, 4, {16, 16, 16}},
    {Op::DEPTHWISE_CONV_2D,       kOwn,    kFirst,  3, 5, {16, 16, 16}},
    {Op::TRANSPOSE_CONV,          kOwn,    kThird,  3, 3, {16, 16, 16}},
    {Op::FULLY_CONNECTED,         kOwn,    kFirst,  4, 7, {16, 16, 16}},
    {Op::BATCH_MATMUL,            kOwn,    kBoth,   2, 3, {16, 16, 16}},
    {Op::ADD,                     kOwn,    kBoth,   2, 3, {16, 16, 16}},
    {Op::SUB,                     kOwn,    kBoth,   2, 5, {16, 16, 16}},
    {Op::MUL,                     kOwn,    kBoth,   2, 4, {16, 16, 16}},
    {Op::PRELU,                   kOwn,    kBoth,   1, 0, { 8,  8,  8}},
    {Op::LEAKY_RELU,              kOwn,    kFirst,  1, 2, {16, 16, 16}},
    {Op::HARD_SWISH,              kOwn,    kFirst,  1, 1, {16, 16, 16}},  // At 16 bits it is spelt out.
    {Op::ELU,                     kOwn,    kFirst,  1, 0, { 8,  8,  8}},
    {Op::GELU,                    kOwn,    kFirst,  2, 0, { 8,  8,  8}},
    {Op::ABS,                     kOwn,    kFirst,  2, 3, {16, 16, 16}},
    {Op::MEAN,                    kOwn,    kFirst,  2, 3, {16, 16, 16}},
    {Op::SUM,                     kOwn,    kFirst,  2, 2, {16, 16, 16}},
    {Op::SOFTMAX,                 kOwn,    kFirst,  2, 3, {16, 16, 16}, {"Softmax", 1.0F / 256, -128}},
    {Op::LOGISTIC,                kOwn,    kFirst,  2, 3, {16, 16, 16}, {"Sigmoid", 1.0F / 256, -128}},
    {Op::TANH,                    kOwn,    kFirst,  2, 3, {16, 16, 16}, {"Tanh", 1.0F / 128, 0}},
    {Op::L2_NORMALIZATION,        kOwn,    kFirst,  2, 0, { 8,  8,  8}, {"LpNormalization", 1.0F / 128, 0}},
    {Op::LOG_SOFTMAX,             kOwn,    kFirst,  2, 0, { 8,  8,  8}, {"LogSoftmax", 1.0F / 16, 127}},
    {Op::SQUARED_DIFFERENCE,      kOwn,    kBoth,   2, 0, { 8,  8,  8}, {}, kDelicate},
    {Op::RSQRT,                   kOwn,    kFirst,  2, 3, {16, 16, 16}, {}, kDelicate},
    {Op::EXP,                     kOwn,    kFirst,  2, 2, {16,  8, 16}, {}, kDelicate},
    {Op::AVERAGE_POOL_2D,         kBlends, kFirst,  2, 3, {16, 16, 16}},
    {Op::RESIZE_BILINEAR,         kBlends, kFirst,  2, 4, {16,  8, 16}},
    {Op::MAX_POOL_2D,             kMoves,  kFirst,  2, 3, {16, 16, 16}},
    {Op::REDUCE_MAX,              kMoves,  kFirst,  2, 3, {16,  8, 16}},
    {Op::REDUCE_MIN,              kMoves,  kFirst,  2, 3, {16,  8, 16}},
    // LiteRT could rescale in these, but TFLite Micro's RELU6 does not.
    {Op::RELU,                    kMoves,  kFirst,  2, 3, {16, 16, 16}},
    {Op::RELU6,                   kMoves,  kFirst,  2, 3, {16, 16, 16}},
    {Op::RELU_N1_TO_1,            kMoves,  kFirst,  1, 0, { 8,  8,  8}},
    {Op::RELU_0_TO_1,             kMoves,  kFirst,  1, 0, { 8,  8,  8}},
    {Op::RESHAPE,                 kMoves,  kFirst,  1, 1, {16, 16, 16}},
    {Op::SQUEEZE,                 kMoves,  kFirst,  1, 1, {16, 16, 16}},
    {Op::EXPAND_DIMS,             kMoves,  kFirst,  1, 1, {16, 16, 16}},
    {Op::TRANSPOSE,               kMoves,  kFirst,  2, 5, {16, 16, 16}},
    {Op::PAD,                     kMoves,  kFirst,  2, 3, {16, 16, 16}},
    {Op::MIRROR_PAD,              kMoves,  kFirst,  2, 3, {16,  8, 16}},
    {Op::SLICE,                   kMoves,  kFirst,  2, 4, {16, 16, 16}},
    {Op::STRIDED_SLICE,           kMoves,  kFirst,  2, 2, {16, 16, 16}},
    {Op::SPLIT,                   kMoves,  kSecond, 2, 4, {16, 16, 16}},
    {Op::SPLIT_V,                 kMoves,  kFirst,  2, 2, {16, 16, 16}},
    {Op::UNPACK,                  kMoves,  kFirst,  2, 4, {16, 16, 16}},
    {Op::GATHER,                  kMoves,  kFirst,  2, 4, {16,  8, 16}},
    {Op::GATHER_ND,               kMoves,  kFirst,  1, 3, {16,  8, 16}},
    {Op::TILE,                    kMoves,  kFirst,  3, 0, { 8,  8,  8}},
    {Op::BROADCAST_TO,            kMoves,  kFirst,  3, 3, {16, 16, 16}},
    {Op::REVERSE_V2,              kMoves,  kFirst,  3, 1, {16, 16, 16}},
    {Op::RESIZE_NEAREST_NEIGHBOR, kMoves,  kFirst,  2, 4, {16, 16, 16}},
    {Op::DEPTH_TO_SPACE,          kMoves,  kFirst,  2, 0, { 8,  8,  8}},
    {Op::SPACE_TO_DEPTH,          kMoves,  kFirst,  2, 0, { 8,  8,  8}},
    {Op::SPACE_TO_BATCH_ND,       kMoves,  kFirst,  2, 4, {16,  8, 16}},
    {Op::BATCH_TO_SPACE_ND,       kMoves,  kFirst,  2, 4, {16,  8, 16}},
    {Op::CONCATENATION,           kJoins,  kAll,    2, 3, {16, 16, 16}},
    {Op::PACK,                    kJoins,  kAll,    2, 3, {16, 16, 16}},
    {Op::MAXIMUM,                 kJoins,  kBoth,   2, 4, {16, 16, 16}},
    {Op::MINIMUM,                 kJoins,  kBoth,   2, 4, {16, 16, 16}},
    {Op::PADV2,                   kJoins,  kFirst | kThird, 2, 3, {16, 16, 16}},
    {Op::ARG_MAX,                 kReads,  kFirst,  2, 0, { 8,  8,  8}},
    {Op::ARG_MIN,                 kReads,  kFirst,  2, 0, { 8,  8,  8}},
    {Op::SHAPE,                   kReads,  kFirst,  1, 1, {16, 16, 16}},
});
// clang-format on

int LayerVersion(const Operator& op, const Subgraph& graph, int by_type) {
  const Variable& weights = graph.tensors[op.inputs[1]];
  const bool four_bits = weights.type == Element::INT4;
  switch (op.code) {
    case Op::CONV_2D: {
      const std::vector<int>& shape = graph.tensors[op.inputs[0]].shape;
      const bool grouped = !shape.empty() && shape.back() > weights.shape.back();
      return four_bits ? 7 : grouped ? 6 : by_type;
    }
    case Op::DEPTHWISE_CONV_2D: {
      const auto options = op.Get<schema::DepthwiseT>();
      return four_bits
                 ? 7
                 : std::max(by_type, options.dilation_h > 1 || options.dilation_w > 1 ? 2 : 1);
    }
    case Op::TRANSPOSE_CONV:
      if (op.Get<schema::TransposeConvT>().fused != Fused::NONE) return 4;
      return op.Input(3) == kAbsent ? by_type : 3;
    default:
      if (four_bits) return 10;
      return std::max({by_type, op.inputs.size() == 2 ? 6 : 1,
                       op.Get<schema::FullyConnectedT>().keep_rank ? 5 : 1});
  }
}

float ScaleOf(const Subgraph& graph, int tensor) {
  return graph.tensors[tensor].quantization->scales[0];
}

}  // namespace

std::vector<int> Kernel::Operands(const Operator& op) const {
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(op.inputs); ++i) {
    if (op.inputs[i] != kAbsent && (operands >> std::min(i, 31) & 1)) positions.push_back(i);
  }
  return positions;
}

const Kernel* FindKernel(Op code) {
  const auto* kernel = std::ranges::find(kKernels, code, &Kernel::code);
  return kernel == kKernels.end() ? nullptr : kernel;
}

bool IsLongInnerSoftmax(const Operator& op, const Subgraph& graph) {
  constexpr int kSteps = 256;
  const std::vector<int>& shape = graph.tensors[op.outputs[0]].shape;
  if (op.code != Op::SOFTMAX || shape.empty() || shape.back() <= kSteps) return false;
  return std::ranges::any_of(graph.operators, [&](const Operator& reader) {
    const Kernel* kernel = FindKernel(reader.code);
    return kernel && kernel->rule == kOwn && std::ranges::count(reader.inputs, op.outputs[0]) > 0;
  });
}

std::optional<LayerForm> LayerFormOf(Op code) {
  switch (code) {
    case Op::CONV_2D:
      return LayerForm{0, 2, 0, {0, 3, 1, 2}};
    case Op::DEPTHWISE_CONV_2D:
      return LayerForm{0, 2, 3, {3, 0, 1, 2}};
    case Op::TRANSPOSE_CONV:
      return LayerForm{2, 3, 0, {3, 0, 1, 2}};
    case Op::FULLY_CONNECTED:
      return LayerForm{0, 2, 0, {0, 1}};
    default:
      return std::nullopt;
  }
}

std::optional<LayerForm> LayerFormOf(const Operator& op, const Subgraph& graph) {
  std::optional<LayerForm> form = LayerFormOf(op.code);
  if (!form || op.Input(1) == kAbsent || op.Input(form->input) == kAbsent) return std::nullopt;
  const Tensor& weights = graph.tensors[op.inputs[1]].data;
  if (weights.type() != Type::kFloat || weights.rank() != std::ssize(form->order) ||
      weights.size() == 0 || graph.tensors[op.inputs[form->input]].is_constant()) {
    return std::nullopt;
  }
  if (op.Input(form->bias) == kAbsent) return form;
  const Tensor& bias = graph.tensors[op.inputs[form->bias]].data;
  if (bias.type() != Type::kFloat || bias.size() != weights.shape()[form->axis])
    return std::nullopt;
  return form;
}

int VersionOf(const Operator& op, const Subgraph& graph) {
  const Variable& first = graph.tensors[op.inputs[0]];
  if (op.code == Op::QUANTIZE) return graph.tensors[op.outputs[0]].type == Element::INT16 ? 2 : 1;
  if (op.code == Op::DEQUANTIZE) {
    if (first.type != Element::INT8) return first.type == Element::INT4 ? 6 : 3;
    return first.quantization->scales.size() > 1 ? 5 : 2;
  }
  const Kernel* kernel = FindKernel(op.code);
  if (!kernel) return op.version;
  const Variable& operand = graph.tensors[op.inputs[kernel->Operands(op).at(0)]];
  const int by_type = !operand.quantization            ? 1
                      : operand.type == Element::INT8  ? kernel->version_8
                      : operand.type == Element::INT16 ? kernel->version_16
                                                       : 1;
  // A layer's version in the source may be that of a hybrid kernel, and says nothing now.
  if (LayerFormOf(op.code)) return LayerVersion(op, graph, by_type);
  const bool enlarges =
      op.code == Op::MUL && by_type > 1 &&
      ScaleOf(graph, op.inputs[0]) * ScaleOf(graph, op.inputs[1]) >= ScaleOf(graph, op.outputs[0]);
  return std::max({op.version, by_type, enlarges ? 3 : 1});
}

int RuntimeFor(const Subgraph& graph) {
  struct Arrival {
    Op code;
    int version, minor;
  };
  // The other versions that quantizing brings in were all there by 2.5.
  constexpr auto kLate = std::to_array<Arrival>({
      {Op::CONV_2D, 6, 9},
      {Op::CONV_2D, 7, 11},
      {Op::DEPTHWISE_CONV_2D, 7, 11},
      {Op::FULLY_CONNECTED, 10, 11},
      {Op::TRANSPOSE_CONV, 4, 13},
      {Op::DEQUANTIZE, 5, 7},
      {Op::DEQUANTIZE, 6, 18},
      {Op::EXP, 2, 12},
      {Op::RSQRT, 3, 15},
      {Op::GELU, 2, 9},
      {Op::MIRROR_PAD, 3, 12},
      {Op::TILE, 3, 8},
      {Op::SPACE_TO_BATCH_ND, 4, 12},
      {Op::BATCH_TO_SPACE_ND, 4, 12},
  });
  int minor = 5;
  for (const Operator& op : graph.operators) {
    // No version marks a dense layer's 4-bit weights with a scale for each channel. Run on
    // TensorFlow's releases, 2.18 refuses them and 2.19 takes them.
    if (op.code == Op::FULLY_CONNECTED) {
      const Variable& weights = graph.tensors[op.inputs[1]];
      if (weights.type == Element::INT4 && weights.quantization->scales.size() > 1)
        minor = std::max(minor, 19);
    }
    for (const Arrival& late : kLate) {
      if (op.code == late.code && op.version >= late.version) minor = std::max(minor, late.minor);
    }
  }
  return minor;
}

}  // namespace quantplan::tflite
