// The minimum cut of a hypergraph between two of its vertices.
#pragma once

#include <cstdint>
#include <vector>

namespace quantplan::tflite::from_onnx {

// Costs nothing if all its vertices are on one side, and else its cost, once.
struct Hyperedge {
  std::vector<int> vertices;
  int64_t cost = 0;
};

// The side of each vertex, such that vertex 0 is false, vertex 1 is true, and the cost is least.
// Of several such cuts, it is the one with the most vertices true.
std::vector<bool> MinimumCut(int vertices, const std::vector<Hyperedge>& edges);

}  // namespace quantplan::tflite::from_onnx
