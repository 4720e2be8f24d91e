#include "src/formats/tflite/from_onnx/cut.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

namespace quantplan::tflite::from_onnx {
namespace {

// Bit v of `sides` is the side of vertex v.
int64_t CostOfCut(unsigned sides, const std::vector<Hyperedge>& edges) {
  int64_t cost = 0;
  for (const Hyperedge& edge : edges) {
    const auto on_one_side =
        std::ranges::count_if(edge.vertices, [&](int v) { return (sides >> v & 1) != 0; });
    if (on_one_side != 0 && on_one_side != std::ssize(edge.vertices)) cost += edge.cost;
  }
  return cost;
}

TEST_CASE("a cut costs the least of all labellings, and has every vertex true that can be") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const int vertices = 2 + static_cast<int>(random() % 8);
    std::vector<Hyperedge> edges(random() % 12);
    for (Hyperedge& edge : edges) {
      edge.cost = static_cast<int64_t>(random() % 5);
      edge.vertices.resize(1 + random() % 4);
      for (int& v : edge.vertices) v = static_cast<int>(random() % vertices);
    }

    const std::vector<bool> cut = MinimumCut(vertices, edges);

    unsigned found = 0;
    for (int v = 0; v < vertices; ++v) found |= static_cast<unsigned>(cut[v]) << v;
    REQUIRE(found % 4 == 0b10);
    for (unsigned sides = 0b10; sides < 1U << vertices; sides += 4) {
      REQUIRE(CostOfCut(sides, edges) >= CostOfCut(found, edges));
      if (CostOfCut(sides, edges) == CostOfCut(found, edges)) REQUIRE((sides & ~found) == 0);
    }
  }
}

}  // namespace
}  // namespace quantplan::tflite::from_onnx
