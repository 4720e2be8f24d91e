#include "src/model/graph.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/breadth_first_search.hpp>
#include <boost/graph/filtered_graph.hpp>
#include <boost/graph/reverse_graph.hpp>
#include <boost/graph/topological_sort.hpp>
#include <unordered_map>

#include "src/base/errors.h"

namespace quantplan {
namespace {

// A vertex is a node's index. An edge carries the name of a tensor to a node that reads it.
using Adjacency = boost::adjacency_list<boost::vecS, boost::vecS, boost::bidirectionalS,
                                        boost::no_property, std::string>;
using Producers = std::unordered_map<std::string, size_t>;

Producers FindProducers(const std::vector<Node>& nodes) {
  Producers producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) {
      if (!output.empty() && !producers.emplace(output, i).second) {
        throw InputError("the model is malformed: two nodes produce the tensor '{}'", output);
      }
    }
  }
  return producers;
}

Adjacency Connect(const std::vector<Node>& nodes, const Producers& producers) {
  Adjacency dataflow(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& tensor : nodes[i].Reads()) {
      const auto producer = producers.find(tensor);
      if (producer != producers.end()) boost::add_edge(producer->second, i, tensor, dataflow);
    }
  }
  return dataflow;
}

bool IsInOrder(const Adjacency& dataflow) {
  const auto [first, last] = boost::edges(dataflow);
  return std::all_of(first, last, [&](const auto& edge) {
    return boost::source(edge, dataflow) < boost::target(edge, dataflow);
  });
}

// On the reversed graph, a depth-first search finishes each node just after its producers.
std::vector<Node> ProducersFirst(std::vector<Node> nodes, const Adjacency& dataflow) {
  std::vector<size_t> order;
  const auto reversed = boost::make_reverse_graph(dataflow);
  try {
    boost::topological_sort(reversed, std::back_inserter(order));
  } catch (const boost::not_a_dag&) {
    throw InputError("the model is malformed: its nodes form a cycle");
  }
  std::vector<Node> sorted;
  sorted.reserve(nodes.size());
  for (const size_t i : order) sorted.push_back(std::move(nodes[i]));
  return sorted;
}

template <typename View>
std::vector<Node> Reachable(const View& view, const std::set<size_t>& starts,
                            const std::vector<Node>& nodes) {
  // A map, so that the time depends on what is reached and not on the size of the graph.
  std::map<size_t, boost::default_color_type> colors;
  boost::queue<size_t> queue;
  boost::breadth_first_visit(view, starts.begin(), starts.end(), queue,
                             boost::default_bfs_visitor(), boost::make_assoc_property_map(colors));
  std::vector<Node> reached;
  reached.reserve(colors.size());
  for (const auto& [i, color] : colors) reached.push_back(nodes[i]);
  return reached;
}

}  // namespace

struct Graph::Flow {
  std::vector<Node> nodes;
  Producers producers = FindProducers(nodes);
  Adjacency dataflow = Connect(nodes, producers);
  std::unordered_map<std::string, std::vector<const Node*>> consumers;
};

Graph::Graph(std::vector<Node> nodes) {
  auto flow = std::make_shared<Flow>(std::move(nodes));
  if (!IsInOrder(flow->dataflow))
    flow = std::make_shared<Flow>(ProducersFirst(std::move(flow->nodes), flow->dataflow));
  for (const Node& node : flow->nodes) {
    for (const std::string& tensor : node.Reads()) flow->consumers[tensor].push_back(&node);
  }
  flow_ = std::move(flow);
}

const std::vector<Node>& Graph::nodes() const { return flow_->nodes; }

int Graph::IndexOf(const Node& node) const { return static_cast<int>(&node - nodes().data()); }

const Node* Graph::Producer(const std::string& tensor) const {
  const auto found = flow_->producers.find(tensor);
  return found == flow_->producers.end() ? nullptr : &nodes()[found->second];
}

const std::vector<const Node*>& Graph::Consumers(const std::string& tensor) const {
  static const std::vector<const Node*> kNone;
  const auto found = flow_->consumers.find(tensor);
  return found == flow_->consumers.end() ? kNone : found->second;
}

std::vector<Node> Graph::Upstream(const Names& tensors, const std::set<std::string>& given) const {
  std::set<size_t> starts;
  for (const std::string& tensor : tensors) {
    const Node* producer = Producer(tensor);
    if (producer && !given.contains(tensor)) starts.insert(IndexOf(*producer));
  }
  const std::function<bool(Adjacency::edge_descriptor)> needed = [&](const auto& edge) {
    return !given.contains(flow_->dataflow[edge]);
  };
  const auto open_edges = boost::make_filtered_graph(flow_->dataflow, needed);
  return Reachable(boost::make_reverse_graph(open_edges), starts, nodes());
}

std::vector<Node> Graph::Downstream(const Names& tensors) const {
  std::set<size_t> starts;
  for (const std::string& tensor : tensors) {
    for (const Node* consumer : Consumers(tensor)) starts.insert(IndexOf(*consumer));
  }
  return Reachable(flow_->dataflow, starts, nodes());
}

}  // namespace quantplan
