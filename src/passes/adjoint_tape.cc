#include "src/passes/adjoint_rules.h"

namespace quantplan::adjoint {

namespace {

// A comparison of a forward value with a number waits for no other node, and ONNX Runtime takes
// time as the square of such nodes to load a graph. So in a deep graph they come in groups, and
// each group's numbers are made to wait for the node before it: they get a zero added, size(node) <
// 0.
Operand HeldBack(Tape& tape, float number) {
  constexpr int kFreeThresholds = 256;  // The square of these is a few milliseconds.
  constexpr int kThresholdsInGroup = 32;
  const int serial = tape.thresholds++;
  if (serial < kFreeThresholds) return number;
  if (serial % kThresholdsInGroup == 0) tape.held_numbers.clear();
  if (!tape.held_numbers.contains(number)) {
    const Value size = Op("Size", {{&tape, tape.nodes.back().outputs.back()}});
    const Value zero = Indicator("Less", size, Constant(tape, Tensor(Type::kInt64, {})));
    tape.held_numbers[number] = (zero + number).name;
  }
  return Value{&tape, tape.held_numbers.at(number)};
}

}  // namespace

Value Constant(Tape& tape, const Tensor& tensor) {
  Value value{&tape, tape.fresh("adjoint/constant" + std::to_string(tape.constants.size()))};
  tape.constants[value.name] = tensor;
  return value;
}

Value Op(const std::string& op, const std::vector<Value>& inputs, Attributes attributes,
         int output) {
  Tape& tape = *inputs[0].tape;
  Node node{.op = op, .attributes = std::move(attributes)};
  for (const Value& input : inputs) node.inputs.push_back(input.name);
  for (int i = 0; i <= output; ++i) {
    node.outputs.push_back(tape.fresh("adjoint/" + op + std::to_string(tape.nodes.size())));
  }
  node.name = node.outputs[0];
  return {&tape, tape.nodes.emplace_back(std::move(node)).outputs.back()};
}

Value Binary(const std::string& op, const Operand& a, const Operand& b) {
  Tape& tape = *(a.value.tape ? a.value.tape : b.value.tape);
  const auto tensor = [&](const Operand& operand) {
    return operand.value.tape ? operand.value : Constant(tape, Tensor::Scalar(operand.number));
  };
  return Op(op, {tensor(a), tensor(b)});
}

Value Indicator(const std::string& comparison, const Operand& a, const Operand& b) {
  const Operand bound = b.value.tape ? b : HeldBack(*a.value.tape, b.number);
  return Op("Cast", {Binary(comparison, a, bound)}, {{"to", static_cast<int64_t>(Type::kFloat)}});
}

Value List(const Value& beside, const Ints& values) {
  return Constant(*beside.tape, Tensor::Int64s(values));
}

Value Zeros(Tape& tape, const Shape& shape) { return Constant(tape, Tensor(Type::kFloat, shape)); }

Value Slice(const Value& value, int64_t axis, int64_t begin, int64_t end) {
  return Op("Slice", {value, List(value, {begin}), List(value, {end}), List(value, {axis})});
}

Value Reshape(const Value& value, const Shape& shape) {
  return Op("Reshape", {value, List(value, shape)}, {{"allowzero", int64_t{1}}});
}

Value Site::Unbroadcast(const Value& gradient, const Shape& from) const {
  const Shape& to = ShapeOf(x());
  if (from == to) return gradient;
  Ints axes;
  const int64_t added = std::ssize(from) - std::ssize(to);
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] != 1 && (axis < added || to[axis - added] == 1)) axes.push_back(axis);
  }
  return Reshape(axes.empty() ? gradient : Op("ReduceSum", {gradient, List(gradient, axes)}), to);
}

Rule OfData(Rule rule) {
  return [rule = std::move(rule)](const Site& s) { return s.index == 0 ? rule(s) : std::nullopt; };
}

}  // namespace quantplan::adjoint
