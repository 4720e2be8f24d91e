// Each operator works either in the source's layout or with its channels last. A tensor must be
// transposed, once, if its writer and its readers do not all agree. So operators are the vertices
// of a hypergraph, tensors its edges, and the best choice is a minimum cut between the operators
// that are tied to one layout and those tied to the other.
#include "src/formats/tflite/from_onnx/layout.h"

#include <algorithm>
#include <numeric>

#include "src/formats/tflite/from_onnx/cut.h"

namespace quantplan::tflite::from_onnx {
namespace {

constexpr int kSourceVertex = 0;
constexpr int kChannelsLastVertex = 1;

// A Transpose between channels first and last vanishes if it reads one layout and writes the other.
// With three axes both directions are the same permutation, and the direction is told by whether
// the input comes from an operator that writes channels last.
void TieTransposes(const Source& source, std::vector<Ties>& ties) {
  std::set<std::string> images;
  const auto is_image = [&](const std::string& tensor) { return images.contains(tensor); };
  for (const Node& node : source.model.graph.nodes()) {
    Ties& tie = ties[source.model.graph.IndexOf(node)];
    const Ints order = node.Is("Transpose") ? node.Get("perm", Ints{}) : Ints{};
    const bool reads_image = std::ranges::any_of(node.inputs, is_image);
    if (order == Ints{0, 2, 3, 1} || (order == Ints{0, 2, 1} && reads_image)) {
      tie = {Tie::kChannelsLast, Tie::kSource};
    } else if (order == Ints{0, 3, 1, 2} || order == Ints{0, 2, 1}) {
      tie = {Tie::kSource, Tie::kChannelsLast};
    }
    const bool passes_on = tie.reads == Tie::kFree && tie.writes == Tie::kFree && reads_image;
    if (tie.writes == Tie::kChannelsLast || passes_on)
      images.insert(node.outputs.begin(), node.outputs.end());
  }
}

int VertexOf(Tie tie, int own) {
  if (tie == Tie::kSource) return kSourceVertex;
  if (tie == Tie::kChannelsLast) return kChannelsLastVertex;
  return own;
}

// An operand that is broadcast against one with more axes has no channels of its own.
bool IsBroadcast(const std::string& input, const Node& node, const Source& source) {
  return std::ranges::any_of(node.Reads(), [&](const std::string& other) {
    return !source.model.Constant(other) && source.RankOf(other) > source.RankOf(input);
  });
}

// In elements, which all have one size. A move that needs only a RESHAPE counts as one.
int64_t CostOfMoving(const Shape& shape) {
  const int64_t rank = std::ssize(shape);
  if (rank != 3 && rank != 4) return 0;
  return SameMemory(SourceLayout(rank), ChannelsLast(rank), shape) ? 1 : ElementCount(shape);
}

}  // namespace

Layout SourceLayout(int64_t rank) {
  Layout layout(rank);
  std::iota(layout.begin(), layout.end(), 0);
  return layout;
}

Layout ChannelsLast(int64_t rank) {
  if (rank == 4) return {0, 2, 3, 1};
  if (rank == 3) return {0, kUnitAxis, 2, 1};
  return SourceLayout(rank);
}

Ints MemoryOrder(Layout layout) {
  std::erase(layout, kUnitAxis);
  return layout;
}

Shape ShapeIn(const Layout& layout, const Shape& source) {
  Shape shape;
  for (const int64_t axis : layout) shape.push_back(axis == kUnitAxis ? 1 : source[axis]);
  return shape;
}

bool SameMemory(const Layout& a, const Layout& b, const Shape& source) {
  const auto long_axes = [&](Layout layout) {
    std::erase_if(layout, [&](int64_t axis) { return axis == kUnitAxis || source[axis] == 1; });
    return layout;
  };
  return long_axes(a) == long_axes(b);
}

LayoutChoice ChooseLayouts(const Source& source, std::vector<Ties> ties) {
  const Model& model = source.model;
  TieTransposes(source, ties);

  int vertices = 2;
  std::map<std::string, std::vector<int>> users;  // By tensor: its writer and readers.
  std::map<std::string, int> node_vertices;
  for (const Node& node : model.graph.nodes()) {
    const Ties& tie = ties[model.graph.IndexOf(node)];
    const int own = vertices++;
    node_vertices[node.name] = VertexOf(tie.reads, own);
    for (const std::string& output : node.outputs)
      users[output].push_back(VertexOf(tie.writes, own));
    if (tie.reads == Tie::kAny) continue;
    for (const std::string& input : node.Reads()) {
      if (!model.Constant(input) && !IsBroadcast(input, node, source))
        users[input].push_back(VertexOf(tie.reads, own));
    }
  }

  // An image that comes in or goes out may change its layout, at a cost that only breaks ties.
  std::vector<Hyperedge> edges;
  std::map<std::string, int> port_vertices;
  for (const std::vector<Port>* ports : {&model.inputs, &model.outputs}) {
    for (const Port& port : *ports) {
      if (!source.trace.contains(port.name) || port_vertices.contains(port.name)) continue;
      const int vertex = source.RankOf(port.name) == 4 ? vertices++ : kSourceVertex;
      port_vertices[port.name] = vertex;
      users[port.name].push_back(vertex);
      edges.push_back({{vertex, kSourceVertex}, 1});
    }
  }
  const int64_t scale = std::ssize(edges) + 1;
  for (const auto& [tensor, touching] : users) {
    if (touching.size() > 1 && !tensor.empty())
      edges.push_back({touching, scale * CostOfMoving(source.ShapeOf(tensor))});
  }

  // Other ties go to channels last, which keeps an activation next to its convolution.
  const std::vector<bool> is_last = MinimumCut(vertices, edges);
  LayoutChoice choice;
  for (const auto& [name, vertex] : node_vertices) {
    if (is_last[vertex]) choice.nodes.insert(name);
  }
  for (const auto& [name, vertex] : port_vertices) {
    if (is_last[vertex]) choice.ports.insert(name);
  }
  return choice;
}

}  // namespace quantplan::tflite::from_onnx
