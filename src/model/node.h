#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "src/model/tensor.h"

namespace quantplan {

using Names = std::vector<std::string>;
using Tensors = std::map<std::string, Tensor>;
using Ints = std::vector<int64_t>;

// An attribute that no pass interprets, such as the body of an If, as its serialized proto.
struct OpaqueAttribute {
  std::string proto;
};

using Attribute =
    std::variant<int64_t, float, std::string, Ints, std::vector<float>, Tensor, OpaqueAttribute>;

struct Node {
  std::string op;
  Names inputs;  // An empty name is an optional input that is left out.
  Names outputs;
  std::map<std::string, Attribute> attributes;
  std::string name;
  std::string domain;
  // Tensors of the enclosing graph that the node's subgraphs read.
  Names captures;
  // The nodes of those subgraphs, at any depth, that read a captured tensor.
  std::vector<Node> inner;

  template <typename T>
  [[nodiscard]] T Get(const std::string& attribute, const T& fallback) const {
    const auto found = attributes.find(attribute);
    const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
    return value ? *value : fallback;
  }
  [[nodiscard]] int64_t Int(const std::string& attribute, int64_t fallback) const {
    return Get(attribute, fallback);
  }
  [[nodiscard]] bool Is(std::string_view standard_op) const {
    return op == standard_op && domain.empty();
  }
  [[nodiscard]] bool IsRandom() const { return op.starts_with("Random") || op == "Bernoulli"; }
  // Empty if the input is left out.
  [[nodiscard]] std::string Input(size_t index) const {
    return index < inputs.size() ? inputs[index] : "";
  }
  // Every tensor that the node reads.
  [[nodiscard]] Names Reads() const {
    Names names = inputs;
    names.insert(names.end(), captures.begin(), captures.end());
    std::erase(names, "");
    return names;
  }
};

}  // namespace quantplan
