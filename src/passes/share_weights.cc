// Before:  x -> Conv(A) ... Conv(B) ... MatMul(C) ... MatMul(D),   where B = A and D = C'
// After:   x -> Conv(A) ... Conv(A) ... MatMul(C) ... MatMul(Transpose(C))
//
// Exporters write a shared weight as a second copy, or behind an Identity or a Transpose, of which
// folding makes a copy.
#include <algorithm>

#include "src/passes/fold.h"
#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

// The first layer that reads each distinct weight.
class WeightIndex {
 public:
  explicit WeightIndex(const Model& model) : model_(model) {}

  void Add(const Node& layer) { layers_.emplace(WeightsOf(layer).bytes(), &layer); }

  // A layer with these weights and their channels on this axis, or null.
  [[nodiscard]] const Node* Find(const Tensor& weights, std::optional<int> axis) const {
    const auto [first, last] = layers_.equal_range(weights.bytes());
    for (auto entry = first; entry != last; ++entry) {
      const Node& layer = *entry->second;
      if (WeightsOf(layer).shape() == weights.shape() && WeightAxis(layer, model_) == axis)
        return &layer;
    }
    return nullptr;
  }

  [[nodiscard]] const Tensor& WeightsOf(const Node& layer) const {
    return model_.constants.at(layer.inputs[1]);
  }

 private:
  const Model& model_;
  std::multimap<std::string_view, const Node*> layers_;
};

}  // namespace

void ShareEqualWeights(Model& model, bool transposed) {
  // Sharing costs a weight its compensated rounding, which a smaller one's bytes would not repay.
  constexpr int64_t kLeastElements = 256;
  NameSource fresh(model);
  WeightIndex seen(model);
  std::vector<Node> nodes = model.graph.nodes();
  for (const Node& layer : model.graph.nodes()) {
    const std::optional<int> axis = WeightAxis(layer, model);
    if (!axis || seen.WeightsOf(layer).size() < kLeastElements) continue;
    const Tensor& weights = seen.WeightsOf(layer);
    std::string& name = nodes[model.graph.IndexOf(layer)].inputs[1];
    if (const Node* same = seen.Find(weights, axis)) {
      name = same->inputs[1];
      continue;
    }
    const Node* mirror = nullptr;
    if (transposed && weights.rank() == 2) {
      const Matrix columns = ChannelRows(weights, 1);
      mirror = seen.Find(Tensor::Floats({columns.rows, columns.columns}, columns.values), axis);
    }
    if (!mirror) {
      seen.Add(layer);
      continue;
    }
    name = fresh(mirror->inputs[1] + "/transposed");
    nodes.push_back({"Transpose", {mirror->inputs[1]}, {name}, {}, fresh(name + "/Transpose")});
  }
  model.SetNodes(std::move(nodes));
}

}  // namespace quantplan
