// Operators that run other graphs of the file. WHILE and IF become ONNX's Loop and If, whose bodies
// read their constants from the main graph. A composite becomes the nodes of its decomposition.
#include <algorithm>
#include <format>
#include <set>

#include "src/base/text.h"
#include "src/formats/onnx/onnx.h"
#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

// Notes in `node` what one of its bodies reads from outside, and which of the body's nodes do so.
void AddCaptures(const Model& body, Node& node) {
  const Names arguments = NamesOf(body.inputs);
  for (const Node& reader : body.graph.nodes()) {
    bool captures = false;
    for (const std::string& tensor : reader.Reads()) {
      if (body.graph.Producer(tensor) || std::ranges::count(arguments, tensor) > 0) continue;
      captures = true;
      if (std::ranges::count(node.captures, tensor) == 0) node.captures.push_back(tensor);
    }
    if (!captures) continue;
    node.inner.push_back({reader.op, reader.inputs, {}, reader.attributes});
    node.inner.insert(node.inner.end(), reader.inner.begin(), reader.inner.end());
  }
}

Names AllInputs(Site& s) {
  Names values;
  for (size_t i = 0; i < s.op().inputs.size(); ++i) values.push_back(s.In(i));
  return values;
}

void OutAll(Site& s, const Names& results) {
  for (size_t i = 0; i < results.size(); ++i) s.Out(results[i], Layout::kNative, i);
}

std::vector<Port> ResultPorts(const Site& s, const Names& values) {
  s.Require(values.size() == s.op().outputs.size(), "its graph has the wrong number of outputs");
  std::vector<Port> ports;
  ports.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) ports.push_back({values[i], TypeOf(s.Result(i).type)});
  return ports;
}

// TFLite tests the condition before each round, and ONNX at the start and after each round.
void Repeat(Site& s) {
  const auto condition = [&](const Names& variables) {
    return s.Emit("Reshape", {s.Call(0, variables)[0], s.List({})});
  };
  Names inputs = AllInputs(s);
  Names variables(inputs.size());
  for (Value& variable : variables) variable = s.Argument();
  const Value starts = condition(inputs);
  inputs.insert(inputs.begin(), {"", starts});

  std::vector<Port> arguments = ResultPorts(s, variables);
  arguments.insert(arguments.begin(),
                   {{s.Argument(), Type::kInt64, Shape{}}, {s.Argument(), Type::kBool, Shape{}}});
  const Model body = s.Body(arguments, [&] {
    const Names next = s.Call(1, variables);
    std::vector<Port> results = ResultPorts(s, next);
    results.insert(results.begin(), {condition(next), Type::kBool, Shape{}});
    return results;
  });
  OutAll(s, s.EmitWithBodies("Loop", inputs, {{"body", body}}, variables.size()));
}

void Branch(Site& s) {
  const Value condition = s.In(0);
  Names arguments;
  for (size_t i = 1; i < s.op().inputs.size(); ++i) arguments.push_back(s.Captured(i));
  const auto branch = [&](size_t callee) {
    return s.Body({}, [&] { return ResultPorts(s, s.Call(callee, arguments)); });
  };
  OutAll(s, s.EmitWithBodies("If", {condition},
                             {{"then_branch", branch(0)}, {"else_branch", branch(1)}},
                             s.op().outputs.size()));
}

void Decompose(Site& s) { OutAll(s, s.Call(0, AllInputs(s))); }

}  // namespace

Names Site::Call(size_t callee, const Names& arguments) {
  Require(callee < op().callees.size(), "the graph that it runs is missing");
  Subgraph graph = *op().callees[callee];
  Require(arguments.size() == graph.inputs.size(), "its graph has the wrong number of inputs");
  for (Operator& called : graph.operators) {
    called.label = std::format("{}/{}", name_, LowerCase(called.Name()));
    for (const int t : called.outputs)
      graph.tensors[t].name = fresh_(std::format("{}/{}", name_, graph.tensors[t].name));
  }
  // A body cannot be renamed once it is written, so every name must be new to the whole model.
  Site inner(graph);
  inner.tensor_names_.clear();
  inner.fresh_ = std::move(fresh_);
  for (size_t i = 0; i < arguments.size(); ++i) inner.forms_[graph.inputs[i]].native = arguments[i];
  inner.LowerOperators();
  Names results;
  for (const int t : graph.outputs) results.push_back(inner.Form(t, Layout::kNative));
  fresh_ = std::move(inner.fresh_);

  std::ranges::move(inner.nodes_, std::back_inserter(nodes_));
  lowered_.model.constants.merge(inner.lowered_.model.constants);
  lowered_.model.inner_names.merge(inner.lowered_.model.inner_names);
  // A result may be an argument, a constant or another result, and needs a node of its own.
  for (Value& result : results) result = Emit("Identity", {result});
  return results;
}

// ONNX Runtime moves a DequantizeLinear forwards through changes of layout, and fails to load the
// model if it reaches a body's capture. A Sum of one term stops it.
Value Site::Captured(size_t input) {
  if (!Info(input).is_float() || Info(input).is_constant()) return In(input);
  return Emit("Sum", {In(input)});
}

Value Site::Argument() { return fresh_(std::format("{}/argument_{}", name_, serial_++)); }

Model Site::Body(std::vector<Port> arguments, const std::function<std::vector<Port>()>& build) {
  const auto first = std::ssize(nodes_);
  Model body{.inputs = std::move(arguments), .outputs = build()};
  body.graph = Graph(std::vector<Node>(nodes_.begin() + first, nodes_.end()));
  nodes_.resize(first);
  std::set<std::string>& names = lowered_.model.inner_names;
  for (const Port& argument : body.inputs) names.insert(argument.name);
  for (const Node& node : body.graph.nodes())
    names.insert(node.outputs.begin(), node.outputs.end());
  return body;
}

Names Site::EmitWithBodies(const std::string& kind, Names inputs,
                           const std::map<std::string, Model>& bodies, size_t outputs) {
  Names results = EmitMany(kind, std::move(inputs), {}, outputs);
  for (const auto& [attribute, body] : bodies) {
    nodes_.back().attributes[attribute] = GraphAttribute(body);
    AddCaptures(body, nodes_.back());
  }
  return results;
}

Rules ControlFlowRules() {
  return {{Op::IF, Branch}, {Op::STABLEHLO_COMPOSITE, Decompose}, {Op::WHILE, Repeat}};
}

}  // namespace quantplan::tflite::lowering
