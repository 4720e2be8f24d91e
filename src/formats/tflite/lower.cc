#include "src/formats/tflite/lower.h"

#include <algorithm>
#include <set>
#include <span>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/formats/tflite/detection.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite {
namespace lowering {
namespace {

constexpr int64_t kLargestState = 1 << 22;

const Rules& AllRules() {
  static const Rules kRules = [] {
    Rules rules;
    for (const auto part : {ControlFlowRules, DetectionRules, ElementwiseRules, IndexingRules,
                            LayerRules, LayoutRules, RecurrentRules, ReductionRules})
      rules.merge(part());
    return rules;
  }();
  return kRules;
}

const char* SuffixOf(Layout layout) { return layout == Layout::kNative ? "/nhwc" : "/nchw"; }

bool TakesComplex(Op code) {
  return code == Op::RESHAPE || code == Op::SQUEEZE || code == Op::COMPLEX_ABS ||
         code == Op::REAL || code == Op::IMAG;
}

}  // namespace

Site::Site(const Subgraph& graph) : graph_(graph), forms_(graph.tensors.size()) {
  lowered_.links.values.resize(graph.tensors.size());
  lowered_.links.nodes.resize(graph.operators.size());
  for (const int t : graph.inputs) tensor_names_.insert(fresh_(graph.tensors[t].name));
  for (const Operator& op : graph.operators) {
    for (const int t : op.outputs) tensor_names_.insert(fresh_(graph.tensors[t].name));
  }
}

void Site::LowerOperators() {
  for (index_ = 0; index_ < std::ssize(graph_.operators); ++index_) {
    name_ = NameOperator();
    first_node_ = nodes_.size();
    results_.clear();
    AllRules().at(op().code)(*this);
    NameResults();
  }
}

Lowered Site::LowerAll() && {
  for (const int t : graph_.inputs) AddInput(t);
  LowerOperators();
  for (const int t : graph_.outputs) AddOutput(t);
  for (const Forms& forms : forms_)
    lowered_.links.transposed.push_back(forms.made_in == Layout::kChannelsFirst);
  lowered_.model.graph = Graph(std::move(nodes_));
  return std::move(lowered_);
}

void Site::AddInput(int tensor) {
  Port& port = lowered_.model.inputs.emplace_back(PortOf(tensor));
  Value value = port.name;
  if (const std::optional<Type> declared = graph_.tensors[tensor].source_type) {
    name_ = port.name;
    value = Cast(value, std::exchange(port.type, *declared));
  }
  lowered_.links.values[tensor] = value;
  forms_[tensor].made_in = PortLayout(tensor);
  forms_[tensor].In(PortLayout(tensor)) = value;
}

void Site::AddOutput(int tensor) {
  const Variable& info = graph_.tensors[tensor];
  if (info.is_constant() || info.is_state)
    throw InputError("the model's output '{}' is a constant or a state", info.name);
  Model& model = lowered_.model;
  if (model.IsOutput(info.name)) return;
  // Stored shapes of computed tensors may be placeholders, so the runtime is left to infer them.
  model.outputs.push_back({info.name, info.source_type.value_or(TypeOf(info.type))});
  const Value value = Form(tensor, PortLayout(tensor));
  if (!info.source_type || value == info.name) return;
  Cast(value, *info.source_type);
  nodes_.back().outputs[0] = info.name;
}

// As its source calls it, or else by its kind and a count.
std::string Site::NameOperator() {
  const std::string& label = op().label;
  if (label.empty())
    return fresh_(std::format("{}_{}", LowerCase(op().Name()), counts_[op().code]++));
  // A node may have the name of a tensor, but not that of another node.
  if (tensor_names_.erase(label) > 0) return label;
  return fresh_(label);
}

Layout Site::PortLayout(int tensor) const {
  return graph_.tensors[tensor].is_transposed_port ? Layout::kChannelsFirst : Layout::kNative;
}

Port Site::PortOf(int tensor) const {
  const Variable& info = graph_.tensors[tensor];
  if (TypeOf(info.type) == Type::kUndefined || info.type == Element::INT4) {
    throw InputError("the input '{}' has an unsupported type, {}", info.name,
                     schema::EnumNameElement(info.type));
  }
  Shape shape = info.Sizes();
  std::ranges::replace_if(shape, [](int64_t size) { return size < 1; }, -1);
  if (info.is_transposed_port) shape = {shape[0], shape[3], shape[1], shape[2]};
  return {info.name, TypeOf(info.type), shape};
}

void Site::Require(bool condition, std::string_view what) const {
  if (!condition)
    throw InputError("cannot run the {} that writes '{}': {}", op().Name(), Result().name, what);
}

const Variable& Site::Info(size_t input) const {
  Require(Has(input), "an input is missing");
  const Variable& tensor = graph_.tensors[op().inputs[input]];
  Require(tensor.type != Element::COMPLEX64 || TakesComplex(op().code), "its input is complex");
  return tensor;
}

Layout Site::LayoutOf(size_t input) const {
  return Info(input).is_constant() ? Layout::kNative : forms_[op().inputs[input]].made_in;
}

Layout Site::CommonLayout(size_t count) const {
  Layout layout = Layout::kNative;
  for (size_t i = 0; i < count; ++i) {
    if (Info(i).rank() > 4) return Layout::kNative;
    layout = std::max(layout, LayoutOf(i));
  }
  return layout;
}

int64_t Site::Size(size_t input, int axis) const {
  const Shape sizes = Info(input).Sizes();
  if (axis < 0) axis += static_cast<int>(sizes.size());
  Require(axis >= 0 && axis < std::ssize(sizes) && sizes[axis] > 0,
          std::format("axis {} of '{}' needs a fixed size", axis, Info(input).name));
  return sizes[axis];
}

Ints Site::Numbers(size_t input) const {
  const Tensor& data = Info(input).data;
  Require(data.type() == Type::kInt32 || data.type() == Type::kInt64,
          std::format("'{}' must be an integer constant", Info(input).name));
  Ints numbers = data.ToInt64s();
  for (int64_t& number : numbers) number = std::clamp<int64_t>(number, INT32_MIN, INT32_MAX);
  return numbers;
}

int64_t Site::Number(size_t input) const {
  const Ints numbers = Numbers(input);
  Require(numbers.size() == 1, std::format("'{}' must be one number", Info(input).name));
  return numbers[0];
}

int64_t Site::Axis(int64_t axis, Layout layout) const {
  if (layout == Layout::kNative) return axis;
  Require(axis >= -4 && axis < 4, "an axis is out of range");
  return Inverse(kChannelsFirstOrder)[(axis + 4) % 4];
}

Value Site::AddConstant(int tensor, const Tensor& data) {
  return lowered_.model.constants.emplace(fresh_(graph_.tensors[tensor].name), data).first->first;
}

Value Site::Form(int tensor, Layout layout) {
  const Variable& info = graph_.tensors[tensor];
  Forms& forms = forms_[tensor];
  const bool native = layout == Layout::kNative;
  Value& form = forms.In(layout);
  if (!form.empty()) return form;

  if (info.is_constant() || (forms.native.empty() && forms.channels_first.empty())) {
    Shape shape(info.shape.begin(), info.shape.end());
    if (!info.is_constant()) {  // A recurrent state, which starts at zero.
      Require(std::ranges::all_of(shape, [](int64_t size) { return size > 0; }) &&
                  ElementCount(shape) <= kLargestState,
              "its state is empty or too large");
    }
    const Tensor data = info.is_constant() ? info.data : Tensor(Type::kFloat, shape);
    if (native) return form = AddConstant(tensor, data);
    Require(shape.size() <= 4, "an input has too many axes");
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    return form = AddConstant(tensor, Permuted(data.Reshaped(shape), kChannelsFirstOrder));
  }
  Value from = native ? forms.channels_first : forms.native;
  if (!native && info.rank() < 4) {
    const Ints axes = {0, 1, 2, 3};
    from = View("Unsqueeze", {from, List({axes.begin(), axes.end() - info.rank()})});
  }
  View("Transpose", {from},
       {{"perm", native ? Inverse(kChannelsFirstOrder) : kChannelsFirstOrder}});
  // A model's output must have its own name in its own layout.
  const bool named =
      layout == PortLayout(tensor) && !info.source_type && forms.In(forms.made_in) != info.name;
  form = named ? info.name : fresh_(info.name + SuffixOf(layout));
  lowered_.links.views.erase(std::exchange(nodes_.back().outputs[0], form));
  lowered_.links.views[form] = from;
  return form;
}

Value Site::In(size_t input, Layout layout) {
  const Variable& info = Info(input);
  Require(TypeOf(info.type) != Type::kUndefined || info.type == Element::COMPLEX64,
          std::format("'{}' has the type {}", info.name, schema::EnumNameElement(info.type)));
  Require(info.type != Element::INT4, "it reads 4-bit integers");
  return Form(op().inputs[input], layout);
}

Value Site::InAsInt64(size_t input) {
  if (!Info(input).is_constant()) return Cast(In(input), Type::kInt64);
  return Constant(Tensor::Int64s(Numbers(input)).Reshaped(Info(input).data.shape()));
}

Value Site::Parameter(size_t input, const Ints& order) {
  const Variable& info = Info(input);
  Require(order.empty() || info.rank() == std::ssize(order), "its weights have the wrong rank");
  if (!info.is_constant()) {
    return std::ranges::is_sorted(order) ? In(input)
                                         : View("Transpose", {In(input)}, {{"perm", order}});
  }
  Require(info.is_float(), "its weights are not real numbers");
  // Operators of different kinds lay their weights out differently, so they get a copy each.
  Value& value = parameters_[{op().inputs[input], op().code}];
  if (value.empty()) {
    value = AddConstant(op().inputs[input], order.empty() ? info.data.Reshaped({info.data.size()})
                                                          : Permuted(info.data, order));
  }
  return lowered_.links.parameters[{index_, static_cast<int>(input)}] = value;
}

Value Site::Constant(const Tensor& tensor) {
  const std::string name = fresh_(std::format("{}/constant_{}", name_, serial_++));
  return lowered_.model.constants.emplace(name, tensor).first->first;
}

Names Site::EmitMany(const std::string& op, Names inputs, Attributes attributes, size_t outputs) {
  if (std::ssize(nodes_) >= kMostNodes)
    throw InputError("the model unrolls to more than {} operations", kMostNodes);
  Node node{op, std::move(inputs), {}, std::move(attributes)};
  node.name = fresh_(std::format("{}/{}_{}", name_, op, serial_++));
  for (size_t i = 0; i < outputs; ++i)
    node.outputs.push_back(fresh_(std::format("{}:{}", node.name, i)));
  return nodes_.emplace_back(std::move(node)).outputs;
}

Value Site::EmitAs(std::string_view name, const std::string& op, Names inputs,
                   Attributes attributes) {
  Emit(op, std::move(inputs), std::move(attributes));
  Value& result = nodes_.back().outputs[0];
  result = fresh_(std::format("{}/{}", name_, name));
  return result;
}

Value Site::View(const std::string& op, Names inputs, Attributes attributes) {
  const Value from = inputs[0];
  Value view = Emit(op, std::move(inputs), std::move(attributes));
  if (!lowered_.model.Constant(from)) lowered_.links.views[view] = from;
  return view;
}

Value Site::Cast(const Value& value, Type type) {
  Require(type != Type::kUndefined, "its result has an unsupported type");
  return Emit("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

Value Site::Activate(const Value& value, Fused activation) {
  const Type type = TypeOf(Result().type);
  switch (activation) {
    case Fused::NONE:
      return value;
    case Fused::RELU:
      return Emit("Relu", {value});
    case Fused::RELU6:
      return Emit("Clip", {value, Scalar(0, type), Scalar(6, type)});
    default:
      Require(activation == Fused::RELU_N1_TO_1, "its fused activation is not a clamp");
      return Emit("Clip", {value, Scalar(-1), Scalar(1)});
  }
}

// HARD_SWISH is zero below -3, so its input's grid need not reach further. The margin covers the
// rounding of the zero point.
Value Site::ActivateLayer(const Value& value, Fused activation) {
  const int reader = flow_.SoleReader(op().outputs[0]);
  if (activation != Fused::NONE || reader == kAbsent ||
      graph_.operators[reader].code != Op::HARD_SWISH)
    return Activate(value, activation);
  return Emit("Clip", {value, Scalar(-3.125F)});
}

void Site::Out(const Value& value, Layout layout, size_t output) {
  const Value viewed = lowered_.links.Viewed(value);
  const bool computed_here = std::ranges::any_of(
      std::span(nodes_).subspan(first_node_),
      [&](const Node& node) { return std::ranges::count(node.outputs, viewed) > 0; });
  results_[output] = {computed_here ? value : Emit("Identity", {value}), layout};
}

// Gives the results their tensors' names, and the first node that does work the operator's.
void Site::NameResults() {
  Links& links = lowered_.links;
  Require(results_.size() == op().outputs.size(), "it has the wrong number of outputs");
  std::map<Value, Value> renamed;
  for (const auto& [output, result] : results_) {
    const auto& [value, layout] = result;
    const int t = op().outputs[output];
    const std::string& name = graph_.tensors[t].name;
    renamed[value] = name;
    if (graph_.tensors[t].source_type) {
      renamed[value] = fresh_(name + "/uncast");
    } else if (flow_.is_output[t] && layout != PortLayout(t)) {
      renamed[value] = fresh_(name + SuffixOf(layout));
    }
    if (links.views.contains(value)) renamed[links.Viewed(value)] = fresh_(name + "/product");
    links.values[t] = renamed[links.Viewed(value)];
    forms_[t].made_in = layout;
    forms_[t].In(layout) = renamed[value];
  }
  for (Node& node : std::span(nodes_).subspan(first_node_)) {
    const bool is_view = links.views.erase(node.outputs[0]) > 0;
    for (Names* names : {&node.inputs, &node.outputs}) {
      for (Value& value : *names) value = renamed.contains(value) ? renamed[value] : value;
    }
    if (is_view) {
      links.views[node.outputs[0]] = node.inputs[0];
      continue;
    }
    if (links.nodes[index_].empty()) node.name = name_;
    links.nodes[index_].push_back(node.name);
  }
}

}  // namespace lowering

void RequireRules(const Subgraph& graph) {
  std::set<std::string> missing;
  for (const Operator& op : graph.operators) {
    if (op.code != Op::CUSTOM) {
      if (op.code != Op::DENSIFY && !lowering::AllRules().contains(op.code))
        missing.insert(op.Name());
    } else if (!IsDetectionPostProcess(op) && !IsMediaPipeConvolution(op)) {
      missing.insert(std::format("the custom operator '{}'", op.custom_name));
    }
  }
  if (missing.empty()) return;
  throw InputError(
      "the model uses {}, which quantplan cannot run. It must run every operator to measure "
      "errors, even one that stays float. Export the model without that part, or give it as ONNX",
      Join(missing));
}

Lowered Lower(const Subgraph& graph) { return lowering::Site(graph).LowerAll(); }

}  // namespace quantplan::tflite
