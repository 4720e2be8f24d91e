// The file holds most activations under a name that the deployment knows. It lacks the simulation's
// views, and one side of each conversion that had nothing to do. Those only move values that it
// has.
#include "src/formats/tflite/exact/inner_tensors.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/exact/executor.h"
#include "src/passes/analyze.h"

namespace quantplan::tflite {
namespace {

class InnerTensorFinder {
 public:
  InnerTensorFinder(const Subgraph& graph, const Model& simulation, const Structure& structure)
      : graph_(graph), simulation_(simulation), structure_(structure) {
    for (int t = 0; t < std::ssize(graph.tensors); ++t) in_file_[graph.tensors[t].name] = t;
  }

  [[nodiscard]] InnerReader Find(const std::string& name) const {
    if (const Tensor* constant = simulation_.Constant(name))
      return [data = *constant](const Tensors&, const std::vector<Tensor>&) { return data; };
    if (IsHeld(name)) return ReadHeld(name);
    if (const Node* conversion = ConversionToOutput(name)) return ReadHeld(conversion->outputs[0]);
    const Node* producer = simulation_.graph.Producer(name);
    if (!producer)
      return [name](const Tensors& feed, const std::vector<Tensor>&) { return feed.at(name); };
    return ReadMoved(*producer);
  }

 private:
  [[nodiscard]] bool IsHeld(const std::string& name) const {
    const auto held = tensors().find(name);
    return held != tensors().end() && in_file_.contains(held->second.name);
  }

  // If such a conversion has nothing to do, its input is written to the output directly.
  [[nodiscard]] const Node* ConversionToOutput(const std::string& name) const {
    if (!tensors().contains(name)) return nullptr;
    for (const Node* reader : simulation_.graph.Consumers(name)) {
      if (!reader->Is("Identity") || !IsHeld(reader->outputs[0])) continue;
      const int t = in_file_.at(tensors().at(reader->outputs[0]).name);
      if (std::ranges::count(graph_.outputs, t) > 0) return reader;
    }
    return nullptr;
  }

  [[nodiscard]] InnerReader ReadHeld(const std::string& name) const {
    const FileTensor& held = tensors().at(name);
    const int t = in_file_.at(held.name);
    return [t, tensor = graph_.tensors[t], transposed = held.transposed, shape = ShapeOf(name)](
               const Tensors&, const std::vector<Tensor>& values) {
      return Decoded(tensor, values[t], transposed).Reshaped(shape);
    };
  }

  [[nodiscard]] InnerReader ReadMoved(const Node& node) const {
    const bool moves =
        node.Is("Identity") || node.Is("Reshape") || node.Is("Transpose") || node.Is("Unsqueeze");
    if (!moves || !activations_.contains(node.outputs[0]))
      throw InputError("the .tflite file does not hold the tensor '{}'", node.outputs[0]);
    return
        [source = Find(node.inputs[0]), order = node.Get("perm", Ints{}),
         shape = ShapeOf(node.outputs[0])](const Tensors& feed, const std::vector<Tensor>& values) {
          const Tensor x = source(feed, values);
          return order.empty() ? x.Reshaped(shape) : Permuted(x, order);
        };
  }

  [[nodiscard]] const Shape& ShapeOf(const std::string& name) const {
    return structure_.activations[activations_.at(name)].shape;
  }
  [[nodiscard]] const std::map<std::string, FileTensor>& tensors() const {
    return structure_.deployment->tensors;
  }

  const Subgraph& graph_;
  const Model& simulation_;
  const Structure& structure_;
  std::map<std::string, int> activations_ = IndexActivations(structure_);
  std::map<std::string, int> in_file_;
};

}  // namespace

std::map<std::string, InnerReader> FindInnerTensors(const Subgraph& graph, const Model& simulation,
                                                    const Structure& structure,
                                                    const Names& names) {
  const InnerTensorFinder finder(graph, simulation, structure);
  std::map<std::string, InnerReader> readers;
  for (const std::string& name : names) readers[name] = finder.Find(name);
  return readers;
}

}  // namespace quantplan::tflite
