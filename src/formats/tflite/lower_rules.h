// What the rules of lowering are written with.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/lower.h"

namespace quantplan::tflite::lowering {

using Value = std::string;  // The name of an ONNX tensor.
using Attributes = std::map<std::string, Attribute>;

// TFLite's images are NHWC and ONNX's are NCHW. A convolution's result stays in NCHW until an
// operator needs it otherwise.
enum class Layout { kNative, kChannelsFirst };

// Which native axis each axis of a channels-first tensor is.
inline const Ints kChannelsFirstOrder = {0, 3, 1, 2};

inline Attributes Along(int64_t axis) { return {{"axis", axis}}; }

// The operator that is being lowered. Its inputs are asked for by position.
class Site {
 public:
  explicit Site(const Subgraph& graph);
  Lowered LowerAll() &&;

  [[nodiscard]] const Operator& op() const { return graph_.operators[index_]; }
  [[nodiscard]] bool Has(size_t input) const { return op().Input(input) != kAbsent; }
  [[nodiscard]] const Variable& Info(size_t input) const;
  [[nodiscard]] const Variable& Result(size_t output = 0) const {
    return graph_.tensors[op().outputs[output]];
  }
  [[nodiscard]] bool WritesOutput() const { return flow_.is_output[op().outputs[0]]; }
  // The layout that the model's user has the result in. It is native for any but an output.
  [[nodiscard]] Layout OutputLayout() const { return PortLayout(op().outputs[0]); }
  // The layout in which an input costs no transpose.
  [[nodiscard]] Layout LayoutOf(size_t input) const;
  // Channels first, if any of the first `count` inputs is and the others can broadcast to it.
  [[nodiscard]] Layout CommonLayout(size_t count) const;
  // The size of a native axis. Refuses one that is not fixed.
  [[nodiscard]] int64_t Size(size_t input, int axis) const;
  // The values of an input that must be an integer constant.
  [[nodiscard]] Ints Numbers(size_t input) const;
  [[nodiscard]] int64_t Number(size_t input) const;
  // Where a native axis is in a layout.
  [[nodiscard]] int64_t Axis(int64_t axis, Layout layout) const;
  // Throws InputError, saying which operator `what` is wrong with.
  void Require(bool condition, std::string_view what) const;

  Value In(size_t input, Layout layout = Layout::kNative);
  Value InAsInt64(size_t input);
  // Weights or a bias, with the axes in this order. No order means a flat list.
  Value Parameter(size_t input, const Ints& order = {});

  Value Constant(const Tensor& tensor);
  Value List(const Ints& values) { return Constant(Tensor::Int64s(values)); }
  Value Index(int64_t value) { return Constant(Tensor::Int64s({value}).Reshaped({})); }
  Value Scalar(float value, Type type = Type::kFloat) {
    return Constant(Tensor::Scalar(value).Cast(type));
  }

  Value Emit(const std::string& op, Names inputs, Attributes attributes = {}) {
    return EmitMany(op, std::move(inputs), std::move(attributes), 1)[0];
  }
  Names EmitMany(const std::string& op, Names inputs, Attributes attributes, size_t outputs);
  // The same, for a result that the plan may name to the user.
  Value EmitAs(std::string_view name, const std::string& op, Names inputs,
               Attributes attributes = {});
  // A change of layout that the TFLite graph does not have, and that so takes no memory.
  Value View(const std::string& op, Names inputs, Attributes attributes = {});
  Value Cast(const Value& value, Type type);
  Value Activate(const Value& value, Fused activation);
  // The same for a layer's result, which is also cut off where its one reader ignores it.
  Value ActivateLayer(const Value& value, Fused activation);

  // Adds the nodes of one of the graphs that the operator runs, and returns its results.
  Names Call(size_t callee, const Names& arguments);
  // An input that a body reads from outside.
  Value Captured(size_t input);
  // A name for an input of a body.
  Value Argument();
  // Takes the nodes that `build` adds out of the model, and makes them a body with its results.
  Model Body(std::vector<Port> arguments, const std::function<std::vector<Port>()>& build);
  // A Loop or an If, with its bodies by attribute.
  Names EmitWithBodies(const std::string& kind, Names inputs,
                       const std::map<std::string, Model>& bodies, size_t outputs);

  void Out(const Value& value, Layout layout = Layout::kNative, size_t output = 0);

 private:
  struct Forms {
    Value native, channels_first;
    Layout made_in = Layout::kNative;

    Value& In(Layout layout) { return layout == Layout::kNative ? native : channels_first; }
  };

  void LowerOperators();
  Value Form(int tensor, Layout layout);
  Value AddConstant(int tensor, const Tensor& data);
  void NameResults();
  [[nodiscard]] Port PortOf(int tensor) const;
  [[nodiscard]] Layout PortLayout(int tensor) const;
  void AddInput(int tensor);
  void AddOutput(int tensor);
  std::string NameOperator();

  const Subgraph& graph_;
  Flow flow_{graph_};
  int index_ = 0;
  std::string name_;
  size_t first_node_ = 0;
  int serial_ = 0;
  std::map<Op, int> counts_;
  std::set<std::string> tensor_names_;  // Those that no node has too.
  std::map<size_t, std::pair<Value, Layout>> results_;

  Lowered lowered_;
  std::vector<Node> nodes_;
  NameSource fresh_{Model{}};
  std::vector<Forms> forms_;
  std::map<std::pair<int, Op>, Value> parameters_;
};

using Rule = std::function<void(Site&)>;
using Rules = std::map<Op, Rule>;

Rules ControlFlowRules();
Rules DetectionRules();
Rules ElementwiseRules();
Rules IndexingRules();
Rules LayerRules();
Rules LayoutRules();
Rules RecurrentRules();
Rules ReductionRules();

}  // namespace quantplan::tflite::lowering
