// Each source tensor is held as a TFLite tensor and the order of its axes in memory. A Transpose or
// a Reshape only changes that record. An operator is added when a reader needs another order or
// shape, so moves that cancel cost nothing, and a chain of them becomes one.
#include "src/formats/tflite/from_onnx/site.h"

#include <algorithm>
#include <format>
#include <set>
#include <span>
#include <utility>

#include "src/formats/tflite/kernels.h"

namespace quantplan::tflite::from_onnx {
namespace {

constexpr size_t kMostAxes = 5;  // Few of TFLite Micro's kernels take more.

void RequireComputable(const TensorInfo& tensor, const Layout& layout) {
  Require(tensor.type == Type::kFloat, std::format("it computes in {}", NameOf(tensor.type)));
  Require(ElementCount(tensor.shape) > 0, "it reads an empty tensor");
  Require(layout.size() <= kMostAxes, std::format("it has more than {} axes", kMostAxes));
}

// Broadcasting lines up the last axes of its operands, and supplies leading axes of size 1.
Layout OperandLayout(int64_t rank, const Layout& layout) {
  const int64_t missing = std::ssize(MemoryOrder(layout)) - rank;
  Layout own;
  for (const int64_t axis : layout) {
    if (axis >= missing) {
      own.push_back(axis - missing);
    } else if (!own.empty()) {
      own.push_back(kUnitAxis);
    }
  }
  return own;
}

}  // namespace

Element ElementFor(Type type) {
  if (type == Type::kFloat16) return Element::FLOAT32;
  for (const Element element : {Element::FLOAT32, Element::INT64, Element::INT32, Element::INT16,
                                Element::INT8, Element::UINT8, Element::BOOL}) {
    if (TypeOf(element) == type) return element;
  }
  throw Refusal(std::format("TFLite has no kernels for {}", NameOf(type)));
}

int64_t Position(int64_t axis, const Layout& layout) {
  return std::ranges::find(layout, axis) - layout.begin();
}

Ints Arrange(const Ints& numbers, const Layout& layout, int64_t for_unit_axis) {
  Ints arranged;
  for (const int64_t axis : layout)
    arranged.push_back(axis == kUnitAxis ? for_unit_axis : numbers[axis]);
  return arranged;
}

Layout Dropping(const Ints& axes, const Layout& layout) {
  Layout rest;
  for (const int64_t axis : layout) {
    if (std::ranges::count(axes, axis) > 0) continue;
    rest.push_back(axis - std::ranges::count_if(axes, [&](int64_t gone) { return gone < axis; }));
  }
  return rest;
}

const Tensor& Site::Fixed(size_t input) const {
  Require(Data(input), std::format("its input {} is not a constant", input + 1));
  return *Data(input);
}

Layout Site::Chosen(int64_t rank) const {
  return choice_.nodes.contains(node().name) ? ChannelsLast(rank) : SourceLayout(rank);
}

Layout Site::PortLayout(const std::string& name) const {
  return choice_.ports.contains(name) ? ChannelsLast(4) : SourceLayout(source_.RankOf(name));
}

Layout Site::Held(const std::string& tensor) const {
  const auto value = values_.find(tensor);
  return value == values_.end() ? SourceLayout(source_.RankOf(tensor)) : value->second.order;
}

// The first tensor to hold a source tensor's values gets its name.
void Site::Name(int tensor, const std::string& name) {
  const auto owner = named_.find(graph_.tensors[tensor].name);
  if (owner != named_.end() || graph_.tensors[tensor].is_constant()) return;
  if (named_.try_emplace(name, tensor).second) graph_.tensors[tensor].name = name;
}

int Site::Memory(const std::string& tensor, const Layout& layout) {
  const Shape& shape = source_.ShapeOf(tensor);
  Require(ElementCount(shape) > 0, "it reads an empty tensor");
  if (const Tensor* data = source_.model.Constant(tensor)) {
    ElementFor(data->type());
    return Parameter(tensor, Permuted(*data, MemoryOrder(layout)).Reshaped(ShapeIn(layout, shape)));
  }
  const Value& value = values_.at(tensor);
  return Transpose(value.tensor, ShapeIn(value.order, shape),
                   ShapeIn(MemoryOrder(layout), Inverse(value.order)));
}

int Site::Read(const std::string& tensor, const Layout& layout) {
  const size_t known = graph_.operators.size();
  const int result = Reshape(Memory(tensor, layout), ShapeIn(layout, source_.ShapeOf(tensor)));
  if (graph_.operators.size() > known && !named_.contains(tensor)) {
    Name(result, tensor);
    last().label = source_.model.graph.Producer(tensor)->name;
  }
  return result;
}

int Site::In(size_t input, const Layout& layout) {
  RequireComputable(source_.trace.at(node().inputs[input]), layout);
  return Read(node().inputs[input], layout);
}

int Site::Operand(const std::string& tensor, const Layout& layout) {
  RequireComputable(source_.trace.at(tensor), layout);
  if (const Tensor* data = source_.model.Constant(tensor)) return Operand(tensor, *data, layout);
  return Read(tensor, OperandLayout(source_.RankOf(tensor), layout));
}

int Site::Operand(const std::string& name, const Tensor& data, const Layout& layout) {
  const Layout own = OperandLayout(data.rank(), layout);
  Shape shape = ShapeIn(own, data.shape());
  while (shape.size() > 1 && shape.front() == 1) shape.erase(shape.begin());
  if (shape.empty()) shape = {1};
  return Parameter(name, Permuted(data, MemoryOrder(own)).Reshaped(shape));
}

int Site::ZeroBias(int64_t channels) {
  return AddConstant(graph_, fresh_(node().inputs[1] + "/bias"), Tensor(Type::kFloat, {channels}));
}

void Site::Out(int tensor, const Layout& layout, size_t output) {
  const std::string& name = node().outputs[output];
  Require(ElementCount(OutShape(output)) > 0, "its result is empty");
  values_[name] = {Origin(tensor), MemoryOrder(layout)};
  if (Origin(tensor) >= first_tensor_) Name(Origin(tensor), name);
}

// The node's name goes to its layer or pool, or else to the last operator that it needs.
void Site::LabelWork(size_t first_operator) {
  const auto added = std::span(graph_.operators).subspan(first_operator);
  auto work = std::ranges::find_if(added, [](const Operator& op) {
    return LayerFormOf(op.code) || op.code == Op::BATCH_MATMUL || op.code == Op::AVERAGE_POOL_2D;
  });
  if (work == added.end()) {
    work = std::ranges::find_if(added, [&](const Operator& op) {
      return op.outputs[0] == values_.at(node().outputs[0]).tensor;
    });
  }
  if (work != added.end() && work->label.empty()) work->label = node().name;
}

void Site::AddInput(const std::string& name) {
  const Layout layout = PortLayout(name);
  const int tensor = AddTensor(ShapeIn(layout, source_.ShapeOf(name)));
  Name(tensor, name);
  values_[name] = {tensor, layout};
  graph_.inputs.push_back(tensor);
  graph_.tensors[tensor].type = ElementFor(source_.trace.at(name).type);
}

void Site::Apply(const Convert& convert, const Node& node) {
  node_ = &node;
  first_tensor_ = static_cast<int>(graph_.tensors.size());
  const size_t first_operator = graph_.operators.size();
  convert(*this);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const std::string& output = node.outputs[i];
    const bool needed =
        source_.model.IsOutput(output) || !source_.model.graph.Consumers(output).empty();
    Require(!needed || output.empty() || values_.contains(output),
            std::format("its output {} is used", i + 1));
  }
  LabelWork(first_operator);
}

void Site::Skip(const Node& node) {
  for (const std::string& output : node.outputs) {
    if (!output.empty())
      values_[output] = {AddTensor(source_.ShapeOf(output)), SourceLayout(source_.RankOf(output))};
  }
}

void Site::AddOutput(const std::string& name) {
  Require(values_.contains(name), "it is a constant");
  int tensor = Read(name, PortLayout(name));
  Require(!graph_.tensors[tensor].is_constant(), "it is a constant");
  if (graph_.tensors[tensor].name != name) {
    const bool is_port =
        std::ranges::count(graph_.inputs, tensor) + std::ranges::count(graph_.outputs, tensor) > 0;
    if (is_port) tensor = Copy(tensor, Sizes(tensor));
    // The name passes from a tensor that has the values in another layout.
    if (named_.contains(name)) graph_.tensors[named_.at(name)].name = fresh_(name + "/inner");
    named_.erase(std::exchange(graph_.tensors[tensor].name, name));
    named_[name] = tensor;
  }
  graph_.outputs.push_back(tensor);
}

Subgraph Site::Finish(std::map<std::string, std::string>& aliases) && {
  Prune(graph_);
  std::set<int> live(graph_.inputs.begin(), graph_.inputs.end());
  for (const Operator& op : graph_.operators) live.insert(op.outputs.begin(), op.outputs.end());

  const auto add_alias = [&](const std::string& name, const std::string& like) {
    const auto owner = named_.find(like);
    int tensor = values_.contains(like) ? values_.at(like).tensor : kAbsent;
    if (owner != named_.end() && live.contains(owner->second)) tensor = owner->second;
    if (live.contains(tensor) && graph_.tensors[tensor].name != name)
      aliases[name] = graph_.tensors[tensor].name;
  };
  for (const auto& [name, value] : values_) add_alias(name, name);
  for (auto [name, like] : source_.replaced) {
    while (!values_.contains(like) && source_.replaced.contains(like))
      like = source_.replaced.at(like);
    add_alias(name, like);
  }
  return std::move(graph_);
}

}  // namespace quantplan::tflite::from_onnx
