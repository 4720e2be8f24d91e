#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "src/model/node.h"

namespace quantplan {

// The nodes of a model, and the flow of tensors between them as a Boost.Graph. It is immutable and
// cheap to copy: a pass edits a copy of nodes() and makes a new graph from it.
class Graph {
 public:
  Graph() : Graph(std::vector<Node>{}) {}
  // Sorts the nodes topologically, keeping an order that is already valid. Throws InputError on a
  // cycle, or on a tensor with two producers.
  explicit Graph(std::vector<Node> nodes);

  [[nodiscard]] const std::vector<Node>& nodes() const;
  [[nodiscard]] int IndexOf(const Node& node) const;

  // Null for an input or a constant.
  [[nodiscard]] const Node* Producer(const std::string& tensor) const;
  [[nodiscard]] const std::vector<const Node*>& Consumers(const std::string& tensor) const;

  // In topological order, the nodes that `tensors` depend on, looking no further back than `given`.
  [[nodiscard]] std::vector<Node> Upstream(const Names& tensors,
                                           const std::set<std::string>& given = {}) const;
  // In topological order, the nodes that depend on `tensors`.
  [[nodiscard]] std::vector<Node> Downstream(const Names& tensors) const;

 private:
  struct Flow;
  std::shared_ptr<const Flow> flow_;
};

}  // namespace quantplan
