#include <algorithm>

#include "src/base/errors.h"
#include "src/formats/onnx/proto.h"

namespace quantplan {
namespace {

using Renames = std::map<std::string, std::string>;

class NodeCounter {
 public:
  explicit NodeCounter(const onnx::ModelProto& proto) {
    for (const auto& function : proto.functions()) {
      functions_[{function.domain(), function.name()}] = &function;
    }
  }

  void Count(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, int depth) {
    if (depth > kDeepestSubgraph) {
      throw InputError("the model's subgraphs or functions are nested more than {} deep",
                       kDeepestSubgraph);
    }
    count_ += nodes.size();
    if (count_ > kMostNodes) {
      throw InputError("the model has more than {} nodes", kMostNodes);
    }
    for (const auto& node : nodes) {
      const auto function = functions_.find({node.domain(), node.op_type()});
      if (function != functions_.end()) Count(function->second->node(), depth + 1);
      for (const auto& attribute : node.attribute()) {
        if (attribute.has_g()) Count(attribute.g().node(), depth + 1);
      }
    }
  }

 private:
  std::map<std::pair<std::string, std::string>, const onnx::FunctionProto*> functions_;
  int64_t count_ = 0;
};

// Each name, as often as the graph and its subgraphs define it.
std::multiset<std::string> Definitions(onnx::GraphProto& graph) {
  std::multiset<std::string> names;
  ForEachGraph(graph, [&](const onnx::GraphProto& each) {
    for (const auto& input : each.input()) names.insert(input.name());
    for (const auto& constant : each.initializer()) names.insert(constant.name());
    for (const auto& node : each.node()) names.insert(node.output().begin(), node.output().end());
  });
  return names;
}

std::string Fresh(std::string name, std::multiset<std::string>& taken) {
  const std::string stem = name;
  for (int suffix = 2; taken.contains(name); ++suffix) name = std::format("{}_{}", stem, suffix);
  return *taken.insert(name);
}

void AddNode(const char* op, const std::string& input, const std::string& output,
             onnx::GraphProto& graph, int cast_to = 0) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.add_input(input);
  node.add_output(output);
  if (cast_to == 0) return;
  onnx::AttributeProto& to = *node.add_attribute();
  to.set_name("to");
  to.set_type(onnx::AttributeProto::INT);
  to.set_i(cast_to);
}

onnx::TensorProto* ConstantValue(onnx::NodeProto& node) {
  const bool is_tensor = node.op_type() == "Constant" && node.output_size() == 1 &&
                         node.attribute_size() == 1 && node.attribute(0).has_t();
  return is_tensor ? node.mutable_attribute(0)->mutable_t() : nullptr;
}

class Hoister {
 public:
  explicit Hoister(onnx::GraphProto& main) : main_(main), names_(Definitions(main)) {}

  void Run() {
    google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
    nodes.Swap(main_.mutable_node());
    for (const auto& constant : main_.initializer()) constant_.insert(constant.name());
    for (onnx::NodeProto& node : nodes) {
      if (onnx::TensorProto* value = ConstantValue(node)) {
        value->set_name(*constant_.insert(node.output(0)).first);
        main_.add_initializer()->Swap(value);
        continue;
      }
      if (Rearranges(node)) constant_.insert(node.output().begin(), node.output().end());
      VisitSubgraphs(node, {});
      main_.add_node()->Swap(&node);
    }
  }

 private:
  // These cannot fail in a branch that is not meant to run, as a Gather or a Reshape could.
  [[nodiscard]] bool Rearranges(const onnx::NodeProto& node) const {
    static const std::set<std::string, std::less<>> kOps = {
        "Cast", "Concat", "Constant", "Identity", "Slice", "Transpose", "Unsqueeze"};
    return kOps.contains(node.op_type()) && node.output_size() == 1 &&
           std::ranges::all_of(node.input(), [&](const auto& t) { return constant_.contains(t); });
  }

  void VisitSubgraphs(onnx::NodeProto& node, const Renames& renames) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) Visit(*attribute.mutable_g(), renames);
    }
  }

  // The name in the main graph of what `recipe` makes, and whether that is new there.
  std::pair<std::string, bool> Place(const std::string& name, const std::string& recipe,
                                     bool renamed) {
    const auto [entry, is_new] = made_.try_emplace(recipe);
    if (is_new) entry->second = names_.count(name) == 1 && !renamed ? name : Fresh(name, names_);
    constant_.insert(entry->second);
    return {entry->second, is_new};
  }

  void Visit(onnx::GraphProto& graph, Renames renames) {
    std::set<std::string> outputs;
    for (const auto& output : graph.output()) outputs.insert(output.name());
    for (const auto& input : graph.input()) renames.erase(input.name());
    google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    // A subgraph must compute its own outputs, if only by a copy.
    const auto hoist = [&](const std::string& name, const std::string& recipe) {
      const auto placed = Place(name, recipe, outputs.contains(name));
      if (outputs.contains(name)) AddNode("Identity", placed.first, name, graph);
      renames[name] = placed.first;
      return placed;
    };
    const auto hoist_value = [&](const std::string& name, onnx::TensorProto& value) {
      value.clear_name();
      const auto [placed, is_new] = hoist(name, "value " + value.SerializeAsString());
      value.set_name(placed);
      if (is_new) main_.add_initializer()->Swap(&value);
    };
    for (auto& value : *graph.mutable_initializer()) hoist_value(std::string(value.name()), value);
    graph.clear_initializer();
    graph.clear_value_info();
    for (onnx::NodeProto& node : nodes) {
      for (std::string& input : *node.mutable_input()) {
        if (renames.contains(input)) input = renames[input];
      }
      if (onnx::TensorProto* value = ConstantValue(node)) {
        hoist_value(node.output(0), *value);
      } else if (Rearranges(node)) {
        const std::string name = node.output(0);
        node.clear_output();
        node.clear_name();
        node.clear_doc_string();
        const auto [placed, is_new] = hoist(name, "node " + node.SerializeAsString());
        node.add_output(placed);
        if (is_new) main_.add_node()->Swap(&node);
      } else {
        VisitSubgraphs(node, renames);
        graph.add_node()->Swap(&node);
      }
    }
  }

  onnx::GraphProto& main_;
  std::multiset<std::string> names_;
  std::set<std::string> constant_;
  Renames made_;
};

}  // namespace

void ForEachGraph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& use) {
  use(graph);
  for (auto& node : *graph.mutable_node()) {
    for (auto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) ForEachGraph(*attribute.mutable_g(), use);
    }
  }
}

void CheckGraphLimits(const onnx::ModelProto& proto) {
  NodeCounter(proto).Count(proto.graph().node(), 0);
}

void HoistConstants(onnx::GraphProto& graph) { Hoister(graph).Run(); }

void MoveStringsToNodes(onnx::GraphProto& graph) {
  google::protobuf::RepeatedPtrField<onnx::TensorProto> others;
  google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
  for (onnx::TensorProto& constant : *graph.mutable_initializer()) {
    if (constant.data_type() != onnx::TensorProto::STRING) {
      others.Add()->Swap(&constant);
      continue;
    }
    auto& inputs = *graph.mutable_input();
    const auto declared = std::ranges::find(inputs, constant.name(), &onnx::ValueInfoProto::name);
    if (declared != inputs.end()) inputs.erase(declared);
    onnx::NodeProto& node = *nodes.Add();
    node.set_op_type("Constant");
    node.add_output(constant.name());
    AddAttribute(node, "value", onnx::AttributeProto::TENSOR).mutable_t()->Swap(&constant);
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) nodes.Add()->Swap(&node);
  graph.mutable_initializer()->Swap(&others);
  graph.mutable_node()->Swap(&nodes);
}

void ComputeInFloat32(onnx::GraphProto& graph, Tensors& detached) {
  constexpr int kFloat = onnx::TensorProto::FLOAT;
  constexpr int kHalf = onnx::TensorProto::FLOAT16;
  const auto type_of = [](const auto& info) { return info.type().tensor_type().elem_type(); };
  const auto retype = [&](onnx::ValueInfoProto& info) {
    if (type_of(info) != kHalf) return;
    info.mutable_type()->mutable_tensor_type()->set_elem_type(kFloat);
  };

  const auto convert = [&](onnx::TensorProto& tensor) {
    if (tensor.data_type() != kHalf) return;
    tensor.set_raw_data(ReadTensor(tensor).Cast(Type::kFloat).bytes());
    tensor.set_data_type(kFloat);
    tensor.clear_int32_data();
  };
  for (auto& [name, tensor] : detached) {
    if (tensor.type() == Type::kFloat16) tensor = tensor.Cast(Type::kFloat);
  }
  std::set<std::string> constants;
  for (auto& constant : *graph.mutable_initializer()) {
    convert(constant);
    constants.insert(constant.name());
  }

  std::multiset<std::string> taken = Definitions(graph);
  Renames inside;
  onnx::GraphProto first, last;
  for (auto& input : *graph.mutable_input()) {
    if (detached.contains(input.name()) || constants.contains(input.name())) retype(input);
    if (type_of(input) != kHalf) continue;
    inside[input.name()] = Fresh(input.name() + "/float32", taken);
    AddNode("Cast", input.name(), inside[input.name()], first, kFloat);
  }
  for (const auto& output : graph.output()) {
    if (type_of(output) != kHalf || inside.contains(output.name())) continue;
    inside[output.name()] = Fresh(output.name() + "/float32", taken);
    AddNode("Cast", inside[output.name()], output.name(), last, kHalf);
  }
  ForEachGraph(graph, [&](onnx::GraphProto& each) {
    if (!inside.empty() || &each != &graph) each.clear_value_info();
    std::ranges::for_each(*each.mutable_value_info(), retype);
    if (&each != &graph) {
      std::ranges::for_each(*each.mutable_input(), retype);
      std::ranges::for_each(*each.mutable_output(), retype);
    }
    for (auto& node : *each.mutable_node()) {
      for (auto* names : {node.mutable_input(), node.mutable_output()}) {
        for (std::string& name : *names) {
          const bool own = names == &node.output() && &each != &graph;
          if (!own && inside.contains(name)) name = inside[name];
        }
      }
      for (auto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) convert(*attribute.mutable_t());
        const bool names_type = attribute.name() == "to" || attribute.name() == "dtype";
        if (names_type && attribute.i() == kHalf) attribute.set_i(kFloat);
      }
    }
  });
  for (auto* part : {&graph, &last}) {
    for (auto& node : *part->mutable_node()) first.add_node()->Swap(&node);
  }
  graph.mutable_node()->Swap(first.mutable_node());
}

}  // namespace quantplan
