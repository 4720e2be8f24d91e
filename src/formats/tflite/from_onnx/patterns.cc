// x * Clip(x + 3, 0, 6) / 6,  x * HardSigmoid(x)  ->  HardSwish
// x * (Erf(x / sqrt 2) + 1) / 2                   ->  Gelu
// Reshape, Transpose, Reshape                     ->  DepthToSpace, or a shuffle of channels
//
// Spelt out, the activations would be rounded at each step, and the moves would need the source's
// layout.
#include <cmath>
#include <numbers>

#include "src/formats/tflite/from_onnx/source.h"

namespace quantplan::tflite::from_onnx {
namespace {

// Exporters print 1/6 with six digits, which is off by two parts in a million.
bool IsNear(std::optional<float> value, double wanted) {
  return value && std::abs(*value - wanted) <= 1e-5 * std::abs(wanted);
}

// The result of a Mul or Div as a number times some tensors, however it is bracketed.
struct Product {
  Product(const Node& node, const Source& source) { Expand(node, source, 0); }

  float coefficient = 1;
  Names factors;

 private:
  void Expand(const Node& node, const Source& source, int depth) {
    constexpr int kDeepest = 2;  // No pattern has more than three products in a row.
    const std::optional<float> divisor = source.Scalar(node.Input(1));
    Names operands = node.inputs;
    if (node.Is("Div") && divisor) {
      coefficient /= *divisor;
      operands.pop_back();
    } else if (!node.Is("Mul")) {
      factors.push_back(node.outputs[0]);
      return;
    }
    for (const std::string& operand : operands) {
      const Node* writer = source.model.graph.Producer(operand);
      if (const std::optional<float> number = source.Scalar(operand)) {
        coefficient *= *number;
      } else if (writer && writer->outputs.size() == 1 && source.model.SoleConsumer(operand) &&
                 depth < kDeepest) {
        Expand(*writer, source, depth + 1);
      } else {
        factors.push_back(operand);
      }
    }
  }
};

// The tensor x if `sum` is x + term, and else nothing.
std::string Without(float term, const std::string& sum, const Source& source) {
  const Node* add = source.Producer(sum, "Add");
  if (!add) return "";
  if (IsNear(source.Scalar(add->inputs[0]), term)) return add->inputs[1];
  if (IsNear(source.Scalar(add->inputs[1]), term)) return add->inputs[0];
  return "";
}

// The activation that equals coefficient * x * gate, or nothing.
std::string GatedActivation(float coefficient, const std::string& x, const std::string& gate,
                            const Source& source) {
  if (const Node* sigmoid = source.Producer(gate, "HardSigmoid");
      sigmoid && sigmoid->inputs[0] == x && IsNear(coefficient, 1) &&
      IsNear(sigmoid->Get("alpha", 0.2F), 1.0 / 6) && IsNear(sigmoid->Get("beta", 0.5F), 0.5)) {
    return "HardSwish";
  }
  if (const Node* clip = source.Producer(gate, "Clip");
      clip && Without(3, clip->inputs[0], source) == x && IsNear(coefficient, 1.0 / 6) &&
      IsNear(source.Scalar(clip->Input(1)), 0) && IsNear(source.Scalar(clip->Input(2)), 6)) {
    return "HardSwish";
  }
  const Node* erf = source.Producer(Without(1, gate, source), "Erf");
  const Node* scaling = erf ? source.model.graph.Producer(erf->inputs[0]) : nullptr;
  if (!scaling || !IsNear(coefficient, 0.5)) return "";
  const Product argument(*scaling, source);
  if (argument.factors == Names{x} && IsNear(argument.coefficient, 1 / std::numbers::sqrt2))
    return "Gelu";
  return "";
}

std::optional<Node> MatchActivation(const Node& node, const Source& source) {
  if (!node.Is("Mul") && !node.Is("Div")) return std::nullopt;
  const Product product(node, source);
  if (product.factors.size() != 2) return std::nullopt;
  for (const int i : {0, 1}) {
    const std::string& x = product.factors[i];
    const std::string op = GatedActivation(product.coefficient, x, product.factors[1 - i], source);
    if (!op.empty() && source.ShapeOf(x) == source.ShapeOf(node.outputs[0]))
      return Node{op, {x}, node.outputs, {}, node.name};
  }
  return std::nullopt;
}

std::optional<Node> MatchShuffle(const Node& merge, const Source& source) {
  if (!merge.Is("Reshape") || !source.model.Constant(merge.inputs[1])) return std::nullopt;
  const Node* transpose = source.Producer(merge.inputs[0], "Transpose");
  const Node* split = transpose ? source.Producer(transpose->inputs[0], "Reshape") : nullptr;
  if (!split || !source.model.Constant(split->inputs[1]) || source.RankOf(split->inputs[0]) != 4)
    return std::nullopt;
  const Shape& from = source.ShapeOf(split->inputs[0]);
  const Shape& parts = source.ShapeOf(split->outputs[0]);
  const Shape& to = source.ShapeOf(merge.outputs[0]);
  const Ints order = transpose->Get("perm", Ints{});
  if (parts.size() < 4 || ElementCount(from) == 0) return std::nullopt;

  Node fused{kShuffleChannels, {split->inputs[0]}, merge.outputs, {}, transpose->name};
  const bool swaps_groups = order == Ints{0, 2, 1, 3, 4} || order == Ints{0, 2, 1, 3};
  if (swaps_groups && to == from && parts[0] == from[0] && parts[1] * parts[2] == from[1]) {
    fused.attributes["group"] = parts[1];
    return fused;
  }
  const int64_t block = parts[2];
  const int64_t channels = from[1] / (block * block);
  if (to != Shape{from[0], channels, from[2] * block, from[3] * block}) return std::nullopt;
  fused.op = "DepthToSpace";
  fused.attributes["blocksize"] = block;
  if (order == Ints{0, 3, 4, 1, 5, 2} &&
      parts == Shape{from[0], block, block, channels, from[2], from[3]}) {
    return fused;
  }
  fused.attributes["mode"] = std::string("CRD");
  if (order == Ints{0, 1, 4, 2, 5, 3} &&
      parts == Shape{from[0], channels, block, block, from[2], from[3]}) {
    return fused;
  }
  return std::nullopt;
}

}  // namespace

void FusePatterns(Source& source) {
  const Graph before = source.model.graph;
  std::vector<Node> nodes = before.nodes();
  for (Node& node : nodes) {
    std::optional<Node> fused = MatchActivation(node, source);
    if (!fused) fused = MatchShuffle(node, source);
    if (fused) node = *fused;
  }
  source.model.SetNodes(std::move(nodes));

  // The result of a pattern stands for the tensors inside it.
  for (const Node& node : before.nodes()) {
    const std::string& tensor = node.outputs[0];
    if (!source.model.graph.Producer(tensor) && !before.Consumers(tensor).empty())
      source.replaced[tensor] = before.Consumers(tensor)[0]->outputs[0];
  }
}

}  // namespace quantplan::tflite::from_onnx
