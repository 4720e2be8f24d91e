// What a rule is written with: the node in hand, and its tensors in whatever layout it asks for.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>

#include "src/formats/tflite/from_onnx/builder.h"
#include "src/formats/tflite/from_onnx/layout.h"

namespace quantplan::tflite::from_onnx {

// Why a node cannot be converted.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void Require(bool condition, const std::string& reason) {
  if (!condition) throw Refusal(reason);
}

// The file's type for a tensor of the source. Throws Refusal.
Element ElementFor(Type type);

class Site : public Builder {
 public:
  using Convert = std::function<void(Site&)>;

  Site(const Source& source, LayoutChoice choice, bool open_batch)
      : Builder(source.model, open_batch), source_(source), choice_(std::move(choice)) {}

  // The steps of a conversion, in order. They throw Refusal.
  void AddInput(const std::string& name);
  void Apply(const Convert& convert, const Node& node);
  void AddOutput(const std::string& name);
  // Lets the conversion go on past a node that was refused, to find the other obstacles.
  void Skip(const Node& node);
  Subgraph Finish(std::map<std::string, std::string>& aliases) &&;

  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] bool Has(size_t input) const { return !node().Input(input).empty(); }
  [[nodiscard]] const Shape& InShape(size_t input = 0) const {
    return source_.ShapeOf(node().inputs[input]);
  }
  [[nodiscard]] const Shape& OutShape(size_t output = 0) const {
    return source_.ShapeOf(node().outputs[output]);
  }
  // Null unless the input is a constant.
  [[nodiscard]] const Tensor* Data(size_t input) const {
    return source_.model.Constant(node().Input(input));
  }
  // An input that must be a constant.
  [[nodiscard]] const Tensor& Fixed(size_t input) const;

  // The layout that was chosen for this node: for a tensor of some rank, or for its first input.
  [[nodiscard]] Layout Chosen(int64_t rank) const;
  [[nodiscard]] Layout Chosen() const { return Chosen(std::ssize(InShape())); }
  // The layout in which a source tensor can be had without moving its elements.
  [[nodiscard]] Layout Held(const std::string& tensor) const;

  // A source tensor in a layout. Memory gives the elements in that order but in any shape.
  int Read(const std::string& tensor, const Layout& layout);
  int Memory(const std::string& tensor, const Layout& layout);
  // An input that must be float.
  int In(size_t input, const Layout& layout);
  // The same, to be broadcast against a tensor that has the layout and perhaps more axes.
  int Operand(const std::string& tensor, const Layout& layout);
  // For data that was computed from the source's constant of that name.
  int Operand(const std::string& name, const Tensor& data, const Layout& layout);
  // For a layer that has no bias.
  int ZeroBias(int64_t channels);
  // Says that a TFLite tensor, whatever its shape, has a result's elements in that order.
  void Out(int tensor, const Layout& layout, size_t output = 0);

 private:
  struct Value {
    int tensor = kAbsent;
    Ints order;
  };

  [[nodiscard]] Layout PortLayout(const std::string& name) const;
  void Name(int tensor, const std::string& name);
  void LabelWork(size_t first_operator);

  const Source& source_;
  LayoutChoice choice_;
  const Node* node_ = nullptr;
  std::map<std::string, Value> values_;
  std::map<std::string, int> named_;  // The TFLite tensors that have a source tensor's name.
  int first_tensor_ = 0;              // Of those that the node in hand has added.
};

// The position of a source axis in a layout.
int64_t Position(int64_t axis, const Layout& layout);
// One number for each source axis, put in a layout's order.
Ints Arrange(const Ints& numbers, const Layout& layout, int64_t for_unit_axis);
// The layout of what is left when some source axes are dropped.
Layout Dropping(const Ints& axes, const Layout& layout);

struct Rule {
  Site::Convert convert;
  std::function<Ties(const Node&, const Source&)> ties = Tied(Tie::kFree);

  static std::function<Ties(const Node&, const Source&)> Tied(Tie tie) {
    return [tie](const Node&, const Source&) { return Ties{tie, tie}; };
  }
};
using Rules = std::map<std::string, Rule>;  // By ONNX operator.

Rules ElementwiseRules();
Rules MoveRules();
Rules ProductRules();
Rules ReductionRules();
Rules ReshapeRules();
Rules ResizeRules();
Rules WindowRules();

// Whether a node flattens each sample for dense layers alone. It then keeps its input's order in
// memory, which is FlattenedOrder, and those layers permute their weights to match.
bool FlattensForDense(const Node& node, const Source& source);
Ints FlattenedOrder(const Node& node, const Site& site);

// For an operator that works in either layout, and drops these axes of its input.
Ties TiesDropping(const Ints& axes);

}  // namespace quantplan::tflite::from_onnx
