// Takes out of a model what need not run once its shapes are fixed.
#include "src/formats/tflite/from_onnx/source.h"

#include <algorithm>
#include <set>

#include "src/formats/tflite/edit.h"
#include "src/passes/fold.h"

namespace quantplan::tflite::from_onnx {
namespace {

// Makes a constant of each tensor that depends on no input's values, as Shape's result does.
void FoldShapes(Model& model, const Tensors& sample) {
  std::set<std::string> fixed;
  const auto is_fixed = [&](const std::string& t) {
    return model.Constant(t) || fixed.contains(t);
  };
  // A size that depends on values is one that the sample cannot fix.
  std::set<std::string> varying;
  const auto varies = [&](const std::string& t) { return varying.contains(t); };
  static const std::set<std::string> kSizedByValues = {
      "Compress",          "ConstantOfShape", "If",    "Loop",
      "NonMaxSuppression", "NonZero",         "Range", "Unique"};
  static const std::set<std::string> kSizedByLaterInputs = {"Expand", "Pad",   "Reshape", "Resize",
                                                            "Slice",  "Split", "Tile",    "TopK"};
  for (const Node& node : model.graph.nodes()) {
    if (node.IsRandom()) continue;
    const Names reads = node.Reads();
    const bool reads_varying = std::ranges::any_of(reads, varies);
    const bool measures = (node.Is("Shape") || node.Is("Size")) && !reads_varying;
    if (measures || std::ranges::all_of(reads, is_fixed)) {
      fixed.insert(node.outputs.begin(), node.outputs.end());
    } else if (reads_varying || kSizedByValues.contains(node.op) ||
               (kSizedByLaterInputs.contains(node.op) &&
                !std::all_of(reads.begin() + 1, reads.end(), is_fixed))) {
      varying.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  fixed.erase("");
  if (fixed.empty()) return;

  const Model part = Extract(model, {}, {fixed.begin(), fixed.end()});
  const Tensors values = Session(part, Session::Rewrites::kNone).Run(sample);
  const auto has_value = [&](const std::string& t) {
    return fixed.contains(t) && BitsOf(values.at(t).type()) > 0;
  };
  std::vector<Node> nodes;
  for (const Node& node : model.graph.nodes()) {
    if (!std::ranges::all_of(node.outputs, has_value)) {
      nodes.push_back(node);
      continue;
    }
    for (const std::string& t : node.outputs) model.constants[t] = values.at(t).Clone();
  }
  model.SetNodes(std::move(nodes));
}

// Whether every reader would broadcast the Expand's input to the same effect.
bool IsLeftToReaders(const Node& expand, const Source& source) {
  static const std::set<std::string> kBroadcasting = {"Add", "Div", "Max", "Min", "Mul", "Sub"};
  const std::string& result = expand.outputs[0];
  return std::ranges::all_of(source.model.graph.Consumers(result), [&](const Node* reader) {
    if (!kBroadcasting.contains(reader->op) || reader->inputs.size() != 2) return false;
    const std::string& other = reader->inputs[reader->inputs[0] == result ? 1 : 0];
    return !source.Producer(other, "Expand") &&
           source.ShapeOf(other) == source.ShapeOf(reader->outputs[0]);
  });
}

bool ChangesNothing(const Node& node, const Source& source) {
  if (node.Is("Identity")) return true;
  if (node.Is("Dropout")) {
    const Tensor* training = source.model.Constant(node.Input(2));
    return node.Input(2).empty() || (training && !training->As<bool>()[0]);
  }
  if (node.Is("Cast"))
    return node.Int("to", 0) == static_cast<int64_t>(source.trace.at(node.inputs[0]).type);
  return node.Is("Expand") && source.model.Constant(node.inputs[1]) &&
         IsLeftToReaders(node, source);
}

// A copy in between would hide a batch norm from its layer, or the parts of a pattern.
void BypassCopies(Source& source) {
  std::vector<Node> nodes = source.model.graph.nodes();
  for (Node& node : nodes) {
    for (std::string& input : node.inputs) {
      if (source.replaced.contains(input)) input = source.replaced.at(input);
    }
    if (ChangesNothing(node, source) && !source.model.IsOutput(node.outputs[0]))
      source.replaced[node.outputs[0]] = node.inputs[0];
  }
  source.model.SetNodes(std::move(nodes));
}

// DepthToSpace reads its channels as [C, block, block] in the mode CRD, and TFLite's reads them as
// [block, block, C]. A convolution that feeds nothing else can write them in that order.
void ReorderBlocks(Source& source) {
  Model& model = source.model;
  std::vector<Node> nodes = model.graph.nodes();
  for (Node& node : nodes) {
    if (!node.Is("DepthToSpace") || node.Get<std::string>("mode", "DCR") != "CRD") continue;
    const Node* conv = source.Producer(node.inputs[0], "Conv");
    if (!conv || !model.SoleConsumer(node.inputs[0]) || conv->Int("group", 1) != 1) continue;
    Names parameters(conv->inputs.begin() + 1, conv->inputs.end());
    std::erase(parameters, "");
    const auto is_own = [&](const std::string& t) {
      return model.Constant(t) && model.SoleConsumer(t);
    };
    if (!std::ranges::all_of(parameters, is_own)) continue;

    const int64_t channels = source.ShapeOf(node.outputs[0])[1];
    for (const std::string& name : parameters) {
      Tensor& data = model.constants.at(name);
      const int64_t filters = data.shape()[0];
      const Tensor blocks = data.Reshaped({channels, filters / channels, data.size() / filters});
      data = Permuted(blocks, {1, 0, 2}).Reshaped(data.shape());
    }
    node.attributes["mode"] = std::string("DCR");
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace

Source::Source(Model original, const Tensors& sample) : model(std::move(original)) {
  const auto trace_shapes = [&] {
    if (!model.graph.nodes().empty()) trace = TraceShapes(model, sample);
    // The runtime reports float16 as float32.
    for (const auto& [name, tensor] : sample) trace[name] = {tensor.type(), tensor.shape()};
    for (const Node& node : model.graph.nodes()) {
      if (node.Is("Cast")) trace[node.outputs[0]].type = static_cast<Type>(node.Int("to", 0));
    }
  };
  FoldShapes(model, sample);
  trace_shapes();
  BypassCopies(*this);
  NormalizeLayers(model);
  FoldAffine(model);
  FoldPadding(model);
  trace_shapes();
  FusePatterns(*this);
  ReorderBlocks(*this);
}

std::optional<float> Source::Scalar(const std::string& tensor) const {
  const Tensor* constant = model.Constant(tensor);
  if (!constant || constant->type() != Type::kFloat || constant->size() != 1) return std::nullopt;
  return constant->floats()[0];
}

const Node* Source::Producer(const std::string& tensor, std::string_view op) const {
  const Node* node = model.graph.Producer(tensor);
  return node && node->Is(op) ? node : nullptr;
}

}  // namespace quantplan::tflite::from_onnx
