#include "src/formats/onnx/check_attributes.h"

#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

constexpr int64_t kMostAxesOfTensor = 64;  // As in NumPy.

// The least and the most that an attribute, or each of its entries, can be in any operator.
using AttributeRange = std::pair<int64_t, int64_t>;
constexpr AttributeRange kAxisBounds = {-kMostAxesOfTensor, kMostAxesOfTensor};
constexpr AttributeRange kCountBounds = {1, kMostTensorElements};
constexpr AttributeRange kSizeBounds = {0, kMostTensorElements};
// The runtime cuts these to 32 bits, and would then see another number than the passes do.
constexpr AttributeRange kIn32Bits = {INT32_MIN, INT32_MAX};

const std::map<std::string, AttributeRange, std::less<>> kAttributeBounds = {
    {"axes", kAxisBounds},
    {"axis", kAxisBounds},
    {"batch_axis", kAxisBounds},
    {"batch_dims", kAxisBounds},
    {"blocksize", kCountBounds},
    {"ceil_mode", {0, 1}},
    {"count_include_pad", kIn32Bits},
    {"dilations", kCountBounds},
    {"group", kCountBounds},
    {"hidden_size", kCountBounds},
    {"keepdims", {0, 1}},
    {"kernel_shape", kCountBounds},
    {"layout", {0, 1}},
    {"num_groups", kCountBounds},
    {"num_outputs", kCountBounds},
    {"num_scan_inputs", kCountBounds},
    {"output_padding", kSizeBounds},
    {"output_shape", kIn32Bits},
    {"pads", kIn32Bits},  // Those of a Pad may be negative.
    {"perm", {0, kMostAxesOfTensor}},
    {"scan_input_axes", kAxisBounds},
    {"scan_output_axes", kAxisBounds},
    {"size", kCountBounds},
    {"split", kSizeBounds},
    {"strides", kCountBounds},
    {"time_axis", kAxisBounds},
    {"to", kCountBounds},
    {"transA", kIn32Bits},
    {"transB", kIn32Bits}};

// Where an operator of opset 21 takes its axes as an input. Every Reduce does so at 1.
const std::map<std::string, int, std::less<>> kInputOfAxes = {
    {"CumSum", 1}, {"DFT", 2}, {"Pad", 3}, {"Slice", 3}, {"Squeeze", 1}, {"Unsqueeze", 1}};

// The operators that slide a window over all the axes but the first two.
const std::set<std::string, std::less<>> kWindowOperators = {
    "AveragePool", "Conv",   "ConvTranspose", "DeformConv",
    "FusedConv",   "LpPool", "MaxPool",       "MaxUnpool"};

// Another domain's operator may mean something else by the same name of an attribute.
bool HasStandardAttributes(const onnx::NodeProto& node) {
  static const std::set<std::string, std::less<>> kFused = {"FusedConv", "FusedGemm",
                                                            "FusedMatMul"};
  return node.domain().empty() || node.domain() == "ai.onnx" || kFused.contains(node.op_type());
}

Ints IntegersOf(const onnx::AttributeProto& attribute) {
  if (attribute.type() == onnx::AttributeProto::INT) return {attribute.i()};
  return {attribute.ints().begin(), attribute.ints().end()};
}

[[noreturn]] void RefuseNode(const onnx::NodeProto& node, const std::string& fault) {
  throw InputError("the model is malformed: the {} that makes '{}' {}", node.op_type(),
                   node.output().empty() ? "" : node.output(0), fault);
}

// Subgraphs are walked with their own shapes in front of those of the graphs around them.
class ShapeChecker {
 public:
  explicit ShapeChecker(const onnx::GraphProto& graph, const ShapeChecker* outer = nullptr)
      : graph_(graph), outer_(outer) {
    for (const auto* infos : {&graph.input(), &graph.value_info(), &graph.output()}) {
      for (const onnx::ValueInfoProto& info : *infos) Note(info);
    }
    for (const onnx::TensorProto& constant : graph.initializer()) {
      Known& known = known_[constant.name()];
      known.shape = Shape(constant.dims().begin(), constant.dims().end());
      known.constant = &constant;
    }
  }

  void CheckNodes() const {
    for (const onnx::NodeProto& node : graph_.node()) {
      if (HasStandardAttributes(node)) CheckNode(node);
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) ShapeChecker(attribute.g(), this).CheckNodes();
      }
      for (const std::string& output : node.output()) CheckSize(node, output);
    }
  }

 private:
  struct Known {
    std::optional<Shape> shape;  // A size that is not known is -1.
    const onnx::TensorProto* constant = nullptr;
  };

  void Note(const onnx::ValueInfoProto& info) {
    Known& known = known_[info.name()];
    if (!info.type().tensor_type().has_shape()) return;
    known.shape.emplace();
    for (const auto& size : info.type().tensor_type().shape().dim())
      known.shape->push_back(size.has_dim_value() ? size.dim_value() : -1);
  }

  [[nodiscard]] Known Find(const std::string& tensor) const {
    const auto found = known_.find(tensor);
    if (found != known_.end()) return found->second;
    return outer_ ? outer_->Find(tensor) : Known{};
  }

  [[nodiscard]] Known Input(const onnx::NodeProto& node, int index) const {
    return index < node.input_size() ? Find(node.input(index)) : Known{};
  }

  void CheckNode(const onnx::NodeProto& node) const {
    const std::string& op = node.op_type();
    if (kWindowOperators.contains(op)) CheckWindow(node);
    if (op == "ConvTranspose") CheckTransposedResult(node);
    const std::optional<Shape> shape = Input(node, 0).shape;
    if (!shape) return;
    const int64_t rank = std::ssize(*shape);
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      const std::string& name = attribute.name();
      if (name == "perm") CheckPermutation(node, IntegersOf(attribute), rank);
      if (name == "axis" || name == "axes" || name == "batch_axis" || name == "time_axis")
        CheckAxes(node, IntegersOf(attribute), rank);
    }
    if (!op.starts_with("Reduce") && !kInputOfAxes.contains(op)) return;
    const int index = op.starts_with("Reduce") ? 1 : kInputOfAxes.find(op)->second;
    const onnx::TensorProto* axes = Input(node, index).constant;
    if (!axes) return;
    const Tensor values = ReadTensor(*axes);
    if (values.type() == Type::kInt32 || values.type() == Type::kInt64)
      CheckAxes(node, values.ToInt64s(), rank);
  }

  static void CheckAxes(const onnx::NodeProto& node, const Ints& axes, int64_t rank) {
    const std::string& op = node.op_type();
    // Only a scale for each channel makes use of the axis.
    if (op.ends_with("uantizeLinear")) return;
    int64_t first = -rank, end = rank;
    // These count the axes of their results.
    if (op == "OneHot" || op == "Unsqueeze") {
      end += std::ssize(axes);
      first = -end;
    }
    // These cut the list of axes in two, and the second part may be empty.
    if (op == "Flatten" || op == "LayerNormalization") ++end;
    for (const int64_t axis : axes) {
      if (axis < first || axis >= end)
        RefuseNode(node, std::format("names axis {}, but its input has {} axes", axis, rank));
    }
  }

  static void CheckPermutation(const onnx::NodeProto& node, const Ints& order, int64_t rank) {
    Ints axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    if (order.size() == axes.size() && std::ranges::is_permutation(order, axes)) return;
    RefuseNode(node, std::format("has perm = [{}], which is no order of its input's {} axes",
                                 Join(order), rank));
  }

  void CheckWindow(const onnx::NodeProto& node) const {
    const bool has_weights = node.op_type().find("Conv") != std::string::npos;
    const std::optional<Shape> input = Input(node, 0).shape;
    const std::optional<Shape> weights = has_weights ? Input(node, 1).shape : std::nullopt;
    if (input && weights && input->size() != weights->size()) {
      RefuseNode(node, std::format("has an input of shape {}, but its weights have shape {}",
                                   ShapeText(*input), ShapeText(*weights)));
    }
    if (!input && !weights) return;
    const int64_t spatial = std::ssize(input ? *input : *weights) - 2;
    if (spatial < 1) RefuseNode(node, "has an input with fewer than 3 axes");
    static const std::map<std::string, int, std::less<>> kEntriesPerAxis = {
        {"dilations", 1}, {"kernel_shape", 1}, {"output_padding", 1}, {"pads", 2}, {"strides", 1}};
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      const auto entries = kEntriesPerAxis.find(attribute.name());
      const Ints values = IntegersOf(attribute);
      // The runtime takes an empty list for the default.
      if (entries == kEntriesPerAxis.end() || values.empty()) continue;
      const std::string given = std::format("has {} = [{}]", attribute.name(), Join(values));
      if (std::ssize(values) != entries->second * spatial)
        RefuseNode(node, std::format("{}, but its window has {} axes", given, spatial));
      if (std::ranges::min(values) < 0) RefuseNode(node, given + ", and none may be negative");
      const auto agrees = [](int64_t value, int64_t size) { return size < 0 || value == size; };
      if (attribute.name() == "kernel_shape" && weights &&
          !std::equal(values.begin(), values.end(), weights->begin() + 2, agrees))
        RefuseNode(node, std::format("{}, but its weights are {}", given, ShapeText(*weights)));
    }
  }

  // If the result has room for one more window than the input has places, the runtime reads past
  // the end of its input.
  void CheckTransposedResult(const onnx::NodeProto& node) const {
    const std::optional<Shape> input = Input(node, 0).shape, weights = Input(node, 1).shape;
    if (!input && !weights) return;
    const size_t axes = (input ? *input : *weights).size() - 2;
    // One for each axis of the window. A shape may also have those of the batch and the channels.
    const auto entries = [&](std::string_view name, int64_t fallback) {
      const auto given = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
      const Ints values = given == node.attribute().end() ? Ints{} : IntegersOf(*given);
      return values.size() < axes ? Ints(axes, fallback) : Ints(values.end() - axes, values.end());
    };
    const Ints strides = entries("strides", 1), dilations = entries("dilations", 1);
    const Ints padding = entries("output_padding", 0), asked = entries("output_shape", 0);
    for (size_t i = 0; i < axes; ++i) {
      int64_t excess = padding[i];
      const int64_t size = input ? (*input)[i + 2] : -1;
      const int64_t kernel = weights ? (*weights)[i + 2] : -1;
      if (size > 0 && size <= kMostTensorElements && kernel > 0 && kernel <= kMostTensorElements) {
        const int64_t reached = (size - 1) * strides[i] + (kernel - 1) * dilations[i] + 1;
        excess = std::max(excess, asked[i] - reached);
      }
      if (excess < strides[i]) continue;
      RefuseNode(node,
                 std::format("pads its result by {}, which must be less than its stride of {}",
                             excess, strides[i]));
    }
  }

  void CheckSize(const onnx::NodeProto& node, const std::string& output) const {
    const Shape shape = Find(output).shape.value_or(Shape{});
    double elements = 1;  // In floating point, since the sizes may be made to overflow.
    for (const int64_t size : shape) elements *= size < 0 ? 1 : static_cast<double>(size);
    if (elements <= kMostTensorElements) return;
    throw InputError("the {} that makes '{}' gives it shape {}, and the limit is {} elements",
                     node.op_type(), output, ShapeText(shape), kMostTensorElements);
  }

  const onnx::GraphProto& graph_;
  const ShapeChecker* outer_;
  std::unordered_map<std::string, Known> known_;
};

// The model without the values of its weights, and without the shapes that its file states for
// computed tensors. Exporters leave those stale, and the runtime does not hold them to it.
onnx::ModelProto OutlineOf(Model model) {
  for (const auto& [name, values] : Tensors(model.constants)) {
    if (values.size() <= 2 * kMostAxesOfTensor) continue;  // It could be a list of pads.
    model.inputs.push_back({name, values.type(), values.shape()});
    model.constants.erase(name);
  }
  onnx::ModelProto proto;
  if (!proto.ParseFromString(WriteOnnx(model))) throw std::logic_error("a model does not parse");
  ForEachGraph(*proto.mutable_graph(), [&](onnx::GraphProto& graph) {
    graph.clear_value_info();
    for (onnx::ValueInfoProto& output : *graph.mutable_output()) output.clear_type();
    if (&graph == &proto.graph()) return;
    for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
      if (input.type().has_tensor_type())
        input.mutable_type()->mutable_tensor_type()->clear_shape();
    }
  });
  return proto;
}

}  // namespace

void CheckAttributeBounds(const onnx::NodeProto& node) {
  if (!HasStandardAttributes(node)) return;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    const auto bounds = kAttributeBounds.find(attribute.name());
    if (bounds == kAttributeBounds.end()) continue;
    const auto [least, most] = bounds->second;
    for (const int64_t value : IntegersOf(attribute)) {
      if (value >= least && value <= most) continue;
      RefuseNode(node, std::format("has {} in its {}, which must be from {} to {}", value,
                                   attribute.name(), least, most));
    }
  }
}

void CheckAttributesAgainstShapes(const Model& model) {
  onnx::ModelProto proto = OutlineOf(model);
  // The inference trusts some of these.
  ForEachGraph(*proto.mutable_graph(), [](const onnx::GraphProto& graph) {
    std::ranges::for_each(graph.node(), CheckAttributeBounds);
  });
  try {
    // It passes over a node that it cannot infer, and leaves the shapes of its results unknown.
    onnx::shape_inference::InferShapes(proto);
  } catch (const std::exception& error) {
    throw InputError("the model is malformed: {}", error.what());
  }
  ShapeChecker(proto.graph()).CheckNodes();
}

}  // namespace quantplan
