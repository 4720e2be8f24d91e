// What the rules of differentiation are written with.
#pragma once

#include <functional>
#include <optional>

#include "src/model/model.h"
#include "src/runtime/session.h"

namespace quantplan::adjoint {

using Attributes = std::map<std::string, Attribute>;

// Collects the backward graph.
struct Tape {
  const Model& model;
  const Trace& trace;
  NameSource fresh{model};
  std::vector<Node> nodes;
  Tensors constants;
  int thresholds = 0;                         // How many comparisons with a number it has.
  std::map<float, std::string> held_numbers;  // What the latest group of those compares with.
};

// A tensor of the backward graph. Arithmetic on it adds nodes to the tape.
struct Value {
  Tape* tape = nullptr;
  std::string name;
};

Value Constant(Tape& tape, const Tensor& tensor);
// The first input must be on a tape. Returns output number `output`.
Value Op(const std::string& op, const std::vector<Value>& inputs, Attributes attributes = {},
         int output = 0);

// A tensor or a number.
struct Operand {
  Operand(Value tensor) : value(std::move(tensor)) {}
  Operand(double scalar) : number(static_cast<float>(scalar)) {}
  Value value;
  float number = 0;
};
Value Binary(const std::string& op, const Operand& a, const Operand& b);
inline Value operator+(const Operand& a, const Operand& b) { return Binary("Add", a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return Binary("Sub", a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return Binary("Mul", a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return Binary("Div", a, b); }
// 1 where the comparison, such as "Greater", holds, and 0 elsewhere.
Value Indicator(const std::string& comparison, const Operand& a, const Operand& b);
Value List(const Value& beside, const Ints& values);
Value Zeros(Tape& tape, const Shape& shape);
Value Slice(const Value& value, int64_t axis, int64_t begin, int64_t end);
Value Reshape(const Value& value, const Shape& shape);

// One node, seen from behind: the gradient at input number `index` is asked for.
struct Site {
  Tape& tape;
  const Node& node;
  size_t index;
  std::vector<Value> output_gradients;  // Nameless for an output that reaches no seed.

  [[nodiscard]] const Value& g() const { return output_gradients[0]; }
  [[nodiscard]] Value In(size_t i) const { return {&tape, node.Input(i)}; }
  [[nodiscard]] Value x() const { return In(index); }
  [[nodiscard]] Value y() const { return {&tape, node.outputs[0]}; }
  [[nodiscard]] const Shape& ShapeOf(const Value& forward) const {
    return tape.trace.at(forward.name).shape;
  }
  [[nodiscard]] int64_t Axis(int64_t fallback) const {
    const int64_t axis = node.Int("axis", fallback);
    return axis < 0 ? axis + std::ssize(ShapeOf(x())) : axis;
  }
  // Sums a gradient of shape `from` over the axes along which x was broadcast.
  [[nodiscard]] Value Unbroadcast(const Value& gradient, const Shape& from) const;
  [[nodiscard]] Value Unbroadcast(const Value& gradient) const {
    return Unbroadcast(gradient, ShapeOf(y()));
  }
};

// Gives the gradient at site.x(), or nothing if this form of the operator is not covered.
using Rule = std::function<std::optional<Value>(const Site&)>;
using Rules = std::map<std::string, Rule>;

// Makes a rule for the first input alone.
Rule OfData(Rule rule);

Rules ElementwiseRules();
Rules LayoutRules();
Rules LinearRules();
Rules RecurrentRules();
Rules ReductionRules();
const Rules& AllRules();

}  // namespace quantplan::adjoint
