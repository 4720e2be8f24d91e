// Between opsets 13 and 25, nearly every change to an operator added a type, or an attribute whose
// default is the old behaviour. So a node is held against ONNX's own schema of the wanted opset,
// and loses the attributes which that lacks. The few other changes each have a rule here. ONNX's
// converter is not used, since it cannot lower operators as common as Pad, Resize and Split.
#include <onnx/defs/schema.h>

#include <algorithm>
#include <numbers>

#include "src/base/errors.h"
#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

using onnx::AttributeProto, onnx::NodeProto;

class OpsetConverter {
 public:
  OpsetConverter(int64_t from, int64_t to, onnx::GraphProto& main)
      : from_(static_cast<int>(from)), to_(static_cast<int>(to)), main_(main) {}

  // A graph must come before its subgraphs, which may read its constants.
  void Convert(onnx::GraphProto& graph) {
    for (const onnx::TensorProto& constant : graph.initializer())
      Remember(constant.name(), constant);
    google::protobuf::RepeatedPtrField<NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    for (NodeProto& node : nodes) {
      const AttributeProto* value = FindAttribute(node, "value");
      if (node.op_type() == "Constant" && value) Remember(node.output(0), value->t());
      if (node.domain().empty()) {
        Expand(node, graph);
        Respell(node);
        RequireOldValues(node);
        FitToSchema(node);
      }
      graph.add_node()->Swap(&node);
    }
  }

  // Drops the constants that have become attributes, of which a runtime would warn.
  void DropUnread() {
    ForEachGraph(main_, [&](const onnx::GraphProto& graph) {
      for (const NodeProto& node : graph.node()) {
        for (const std::string& input : node.input()) absorbed_.erase(input);
      }
      for (const auto& output : graph.output()) absorbed_.erase(output.name());
    });
    ForEachGraph(main_, [&](onnx::GraphProto& graph) {
      auto& constants = *graph.mutable_initializer();
      const auto unread = std::ranges::remove_if(
          constants, [&](const onnx::TensorProto& t) { return absorbed_.contains(t.name()); });
      constants.erase(unread.begin(), unread.end());
    });
  }

 private:
  void Remember(const std::string& name, const onnx::TensorProto& constant) {
    constexpr int64_t kMostAxes = 32;
    const bool is_short =
        constant.dims().empty() || (constant.dims_size() == 1 && constant.dims(0) <= kMostAxes);
    if (is_short && constant.data_type() == onnx::TensorProto::INT64)
      lists_[name] = ReadTensor(constant).ToInt64s();
  }

  // Names the operator's next version, which is the first that might say it.
  [[noreturn]] void Refuse(const NodeProto& node) const {
    const auto schema = [&](int opset) {
      return onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
    };
    int next = to_ + 1;
    while (next < from_ && schema(next) == schema(to_)) ++next;
    throw InputError("the {} that makes '{}' needs opset {} or later", node.op_type(),
                     node.output(0), next);
  }

  [[nodiscard]] bool Crosses(int version) const { return to_ < version && version <= from_; }

  // Takes a constant input away from a node, and returns its values.
  Ints Absorb(NodeProto& node, int index) {
    if (index >= node.input_size() || node.input(index).empty()) return {};
    const auto found = lists_.find(node.input(index));
    if (found == lists_.end()) Refuse(node);
    absorbed_.insert(found->first);
    node.set_input(index, "");
    return found->second;
  }

  // Puts the older operators that a node is made of before it, and makes it the last of them.
  void Expand(NodeProto& node, onnx::GraphProto& graph) {
    const auto emit = [&](const char* op, const Names& inputs) -> NodeProto& {
      NodeProto& part = *graph.add_node();
      part.set_op_type(op);
      part.mutable_input()->Assign(inputs.begin(), inputs.end());
      part.add_output(std::format("{}/opset{}_{}", node.output(0), to_, graph.node_size()));
      return part;
    };
    const auto apply = [&](const char* op, const Names& inputs) {
      return emit(op, inputs).output(0);
    };
    const auto number = [&](double value) {
      NodeProto& constant = emit("Constant", {});
      AddAttribute(constant, "value_float", AttributeProto::FLOAT).set_f(static_cast<float>(value));
      return constant.output(0);
    };
    const auto become = [&](const char* op, const Names& inputs) {
      node.set_op_type(op);
      node.clear_attribute();
      node.mutable_input()->Assign(inputs.begin(), inputs.end());
    };
    const std::string op = node.op_type();
    const std::string x = node.input().empty() ? "" : node.input(0);
    if (op == "HardSwish" && Crosses(14)) {
      NodeProto& gate = emit("HardSigmoid", {x});
      AddAttribute(gate, "alpha", AttributeProto::FLOAT).set_f(1.0F / 6);
      become("Mul", {x, gate.output(0)});
    } else if (op == "Mish" && Crosses(18)) {
      become("Mul", {x, apply("Tanh", {apply("Softplus", {x})})});
    } else if (op == "Gelu" && Crosses(20)) {
      const AttributeProto* approximate = FindAttribute(node, "approximate");
      if (approximate && approximate->s() != "none") return;
      const std::string erf = apply("Erf", {apply("Div", {x, number(std::numbers::sqrt2)})});
      become("Mul", {apply("Mul", {x, apply("Add", {erf, number(1)})}), number(0.5)});
    } else if (op == "LayerNormalization" && Crosses(17) && node.output_size() == 1) {
      const AttributeProto* axis = FindAttribute(node, "axis");
      const AttributeProto* epsilon = FindAttribute(node, "epsilon");
      if (axis && axis->i() >= 0) return;  // The axes from there on depend on the input's rank.
      const auto mean = [&](const std::string& values) {
        NodeProto& reduce = emit("ReduceMean", {values});
        AttributeProto& axes = AddAttribute(reduce, "axes", AttributeProto::INTS);
        for (int64_t a = axis ? axis->i() : -1; a < 0; ++a) axes.add_ints(a);
        return reduce.output(0);
      };
      const std::string centred = apply("Sub", {x, mean(x)});
      const std::string variance = mean(apply("Pow", {centred, number(2)}));
      const std::string padded = apply("Add", {variance, number(epsilon ? epsilon->f() : 1e-5)});
      const Names factors = {apply("Div", {centred, apply("Sqrt", {padded})}), node.input(1)};
      if (node.input_size() < 3 || node.input(2).empty()) return become("Mul", factors);
      become("Add", {apply("Mul", factors), node.input(2)});
    }
  }

  // The changes that moved or renamed something, or gave it a new meaning.
  void Respell(NodeProto& node) {
    const std::string& op = node.op_type();
    if (op.starts_with("Reduce") && op != "ReduceSum" && Crosses(18)) {
      const Ints axes = Absorb(node, 1);
      if (axes.empty()) return;
      RemoveAttribute(node, "noop_with_empty_axes");
      AddAttribute(node, "axes", AttributeProto::INTS)
          .mutable_ints()
          ->Add(axes.begin(), axes.end());
    } else if (op == "Split" && Crosses(18)) {
      RemoveAttribute(node, "num_outputs");  // The parts are equal, as many as its outputs.
    } else if (op == "DFT" && Crosses(20)) {
      const Ints axis = Absorb(node, 2);
      AddAttribute(node, "axis", AttributeProto::INT).set_i(axis.empty() ? -2 : axis[0]);
    } else if (op == "GridSample" && Crosses(20)) {
      AttributeProto* mode = FindAttribute(node, "mode");
      if (mode && (mode->s() == "linear" || mode->s() == "cubic")) mode->set_s("bi" + mode->s());
    } else if (op == "RoiAlign" && Crosses(16)) {
      const AttributeProto* mode = FindAttribute(node, "coordinate_transformation_mode");
      if (!mode || mode->s() != "output_half_pixel") Refuse(node);
      RemoveAttribute(node, "coordinate_transformation_mode");
    } else if (op == "GroupNormalization" && Crosses(21)) {
      Refuse(node);  // Its scales were for each group, and are now for each channel.
    }
  }

  // A schema does not list an attribute's values, and these came later than their operators.
  void RequireOldValues(const NodeProto& node) const {
    static const std::map<std::string, int> kSince = {
        {"wrap", 19}, {"half_pixel_symmetric", 19}, {"max", 18}, {"min", 18}};
    const std::string& op = node.op_type();
    if (op != "Pad" && op != "Resize" && !op.starts_with("Scatter")) return;
    for (const AttributeProto& attribute : node.attribute()) {
      if (kSince.contains(attribute.s()) && Crosses(kSince.at(attribute.s()))) Refuse(node);
    }
  }

  static bool IsDefault(const AttributeProto& given, const AttributeProto& usual) {
    if (given.name() == "dilations")
      return std::ranges::count(given.ints(), 1) == given.ints_size();
    return given.type() == usual.type() && given.i() == usual.i() && given.f() == usual.f() &&
           given.s() == usual.s();
  }

  void FitToSchema(NodeProto& node) const {
    const onnx::OpSchema* before = onnx::OpSchemaRegistry::Schema(node.op_type(), from_);
    const onnx::OpSchema* after = onnx::OpSchemaRegistry::Schema(node.op_type(), to_);
    if (before == after) return;
    if (!before || !after) Refuse(node);
    while (!node.input().empty() && node.input().rbegin()->empty())
      node.mutable_input()->RemoveLast();
    if (node.input_size() > after->max_input()) Refuse(node);
    for (const auto& [name, known] : before->attributes()) {
      const AttributeProto* given = FindAttribute(node, name);
      if (!given || after->attributes().contains(name)) continue;
      if (!IsDefault(*given, known.default_value)) Refuse(node);
      RemoveAttribute(node, name);
    }
  }

  int from_, to_;
  onnx::GraphProto& main_;
  std::map<std::string, Ints> lists_;  // The constants that could be axes.
  std::set<std::string> absorbed_;
};

}  // namespace

void ConvertOpset(int64_t opset, onnx::ModelProto& proto) {
  auto& standard =
      *std::ranges::find(*proto.mutable_opset_import(), "", &onnx::OperatorSetIdProto::domain);
  OpsetConverter converter(standard.version(), opset, *proto.mutable_graph());
  ForEachGraph(*proto.mutable_graph(), [&](onnx::GraphProto& graph) { converter.Convert(graph); });
  converter.DropUnread();
  standard.set_version(opset);
}

}  // namespace quantplan
