// Before:  ids -> Gather(T) -> x ... h -> MatMul(W),   where W = T'
// After:   ids -> Gather(W, axis 1) -> Transpose -> x ... h -> MatMul(W)
//
// The layer's layout is the one that stays, as its kernels need it and a lookup does not. Constants
// are folded by now, so a Transpose of the table and an exporter's second copy look the same.
#include "src/passes/tie_tables.h"

#include <algorithm>
#include <numeric>

#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

bool IsOnlyATable(const std::string& name, const Model& model) {
  const Tensor& values = model.constants.at(name);
  return values.type() == Type::kFloat && values.rank() == 2 && !model.IsOutput(name) &&
         std::ranges::all_of(model.graph.Consumers(name), [](const Node* reader) {
           return reader->Is("Gather") && AxisAsInput(*reader, 0, 2) == 0;
         });
}

bool ChannelsAreRows(const Tensor& weights, int axis, const Tensor& table) {
  const Shape& shape = weights.shape();
  return weights.rank() == 2 && table.shape() == Shape{shape[axis], shape[1 - axis]} &&
         std::ranges::equal(ChannelRows(weights, axis).values, table.floats());
}

// A layer whose channels are the table's rows and which has its weights to itself, or null.
const Node* FindTiedLayer(const Tensor& table, const Model& model) {
  for (const Node& node : model.graph.nodes()) {
    const std::optional<int> axis = WeightAxis(node, model);
    if (axis && model.SoleConsumer(node.inputs[1]) &&
        ChannelsAreRows(model.constants.at(node.inputs[1]), *axis, table))
      return &node;
  }
  return nullptr;
}

// Makes a lookup of rows one of columns. Returns the node that puts their values last again.
Node LookUpColumns(Node& gather, NameSource& fresh, Trace& trace) {
  const std::string rows = gather.outputs[0];
  const std::string columns = fresh(rows + "/columns");
  gather.outputs[0] = columns;
  gather.attributes["axis"] = int64_t{1};

  Shape shape = trace.at(rows).shape;
  std::ranges::rotate(shape, shape.end() - 1);
  trace[columns] = {Type::kFloat, shape};
  Ints order(shape.size());
  std::iota(order.begin(), order.end(), 1);
  order.back() = 0;
  return {"Transpose", {columns}, {rows}, {{"perm", order}}, fresh(gather.name + "/Transpose")};
}

void Tie(const std::string& table, const Node& layer, Model& model, Trace& trace) {
  NameSource fresh(model);
  std::vector<Node> nodes = model.graph.nodes();
  nodes[model.graph.IndexOf(layer)].inputs[1] = table;
  if (WeightAxis(layer, model) == 1) {
    for (const Node* gather : model.graph.Consumers(table))
      nodes.push_back(LookUpColumns(nodes[model.graph.IndexOf(*gather)], fresh, trace));
  }
  model.constants[table] = model.constants.at(layer.inputs[1]);
  trace[table] = trace.at(layer.inputs[1]);
  model.SetNodes(std::move(nodes));
}

}  // namespace

void TieTables(Model& model, Trace& trace) {
  Names tables;
  for (const auto& [name, values] : model.constants) {
    if (IsOnlyATable(name, model)) tables.push_back(name);
  }
  for (const std::string& table : tables) {
    if (const Node* layer = FindTiedLayer(model.constants.at(table), model))
      Tie(table, *layer, model, trace);
  }
}

}  // namespace quantplan
