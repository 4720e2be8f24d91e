// Each hyperedge becomes one arc with its cost as the capacity. All its vertices lead into that
// arc and are reached from it without limit, so a cut that parts them must cut the arc (Lawler
// 1973, "Cutsets and partitions of hypergraphs"). A maximum flow then finds the cut.
#include "src/formats/tflite/from_onnx/cut.h"

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/boykov_kolmogorov_max_flow.hpp>

namespace quantplan::tflite::from_onnx {
namespace {

struct Arc {
  int64_t capacity = 0;
  int64_t residual = 0;
  boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::bidirectionalS>::edge_descriptor
      reverse{0, 0, nullptr};
};
using FlowNetwork =
    boost::adjacency_list<boost::vecS, boost::vecS, boost::bidirectionalS, boost::no_property, Arc>;

void AddArc(FlowNetwork& network, size_t from, size_t to, int64_t capacity) {
  const auto forward = boost::add_edge(from, to, network).first;
  const auto backward = boost::add_edge(to, from, network).first;
  network[forward] = {.capacity = capacity, .reverse = backward};
  network[backward] = {.reverse = forward};
}

}  // namespace

std::vector<bool> MinimumCut(int vertices, const std::vector<Hyperedge>& edges) {
  int64_t unlimited = 1;
  for (const Hyperedge& edge : edges) unlimited += edge.cost;

  FlowNetwork network(vertices + 2 * edges.size());
  for (size_t entry = vertices; const Hyperedge& edge : edges) {
    AddArc(network, entry, entry + 1, edge.cost);
    for (const int vertex : edge.vertices) {
      AddArc(network, vertex, entry, unlimited);
      AddArc(network, entry + 1, vertex, unlimited);
    }
    entry += 2;
  }

  // Black marks what vertex 0 still reaches when the flow is greatest: the smallest side it can
  // have.
  std::vector<boost::default_color_type> colors(boost::num_vertices(network));
  boost::boykov_kolmogorov_max_flow(network, boost::get(&Arc::capacity, network),
                                    boost::get(&Arc::residual, network),
                                    boost::get(&Arc::reverse, network), colors.data(),
                                    boost::get(boost::vertex_index, network), 0, 1);
  std::vector<bool> sides(vertices);
  for (int v = 0; v < vertices; ++v) sides[v] = colors[v] != boost::black_color;
  return sides;
}

}  // namespace quantplan::tflite::from_onnx
