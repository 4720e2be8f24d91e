#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <filesystem>
#include "src/model/graph.h"

namespace quantplan {

// The opset that every model is raised to: the first with 4- and 16-bit integers.
inline constexpr int64_t kLeastOpset = 21;
// Files can be written from the first opset with a scale for each channel, to the newest that runs.
inline constexpr int64_t kOldestWrittenOpset = 13;
inline constexpr int64_t kNewestOpset = 25;

// What is past these is refused.
inline constexpr uintmax_t kLargestModelFile = (uintmax_t{1} << 31) - 1;  // Protocol Buffers'.
inline constexpr int64_t kMostNodes = 200'000;
inline constexpr int64_t kMostTensorElements = (int64_t{1} << 31) - 1;
inline constexpr int64_t kMostInputElements = int64_t{1} << 28;
inline constexpr int64_t kMostConstantBytes = int64_t{16} << 30;
inline constexpr int64_t kMostIterations = 200'000;  // Of a loop, in one run.
inline constexpr int kDeepestSubgraph = 16;

// An input or an output.
struct Port {
  std::string name;
  Type type = Type::kUndefined;  // Stays so for an output that is no tensor, such as a ZipMap's.
  std::optional<Shape> shape;    // A size that is not fixed is -1.
  std::string declaration;       // As the file gave it, serialized: keeps the names of sizes.
  // Of an input that holds the keys or values of earlier steps, its shape before the first step.
  // The size of the batch may be -1.
  std::optional<Shape> empty_shape;
};

// What a file's author says of the model. It is written back as it was read.
struct Description {
  std::string doc_string;
  std::string graph_doc_string;
  std::string domain;
  int64_t version = 0;
};

struct Model {
  Graph graph;
  Tensors constants;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, int64_t> opsets = {{"", kLeastOpset}};
  int64_t source_opset = 0;   // Of the ONNX file that it was read from.
  int64_t written_opset = 0;  // If set, the standard operators are converted to it when written.
  std::map<std::string, std::string> metadata;
  // Names that subgraphs define, which the graph itself must not reuse.
  std::set<std::string> inner_names;
  std::set<std::filesystem::path> external_files;  // That constants were read from.
  Description description;

  // Null if the tensor is not a constant.
  [[nodiscard]] const Tensor* Constant(const std::string& tensor) const;
  [[nodiscard]] bool IsOutput(const std::string& tensor) const;
  [[nodiscard]] int64_t ConstantBytes() const;
  // The one node that reads a tensor, or null if there are others or it is an output.
  [[nodiscard]] const Node* SoleConsumer(const std::string& tensor) const;

  // Replaces the graph, dropping the nodes and constants that no output needs.
  void SetNodes(std::vector<Node> nodes);
};

Names NamesOf(const std::vector<Port>& ports);

// The part of a model that computes `outputs` from the tensors in `given`, which may include
// constants. Its inputs are those of `given` that it reads, with their types and open shapes.
Model Extract(const Model& model, const std::map<std::string, Type>& given, const Names& outputs);

// Hands out names for tensors and nodes that collide with nothing in a model.
class NameSource {
 public:
  explicit NameSource(const Model& model);
  std::string operator()(const std::string& wanted);

 private:
  // Each name that is taken, with the last suffix that was tried on it. Trying them all again would
  // take quadratic time where many nodes want one name.
  std::map<std::string, int> taken_;
};

}  // namespace quantplan
