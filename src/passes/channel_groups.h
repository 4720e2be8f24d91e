// Before:  Conv(W, b) -> Relu -> a -> Conv(V)
// After:   Conv(W / s, b / s) -> Relu -> a / s -> Conv(V s),   one s > 0 for each channel of a
//
// ReLU, pooling and sums commute with a positive factor, so the model computes the same. What
// changes is how well the channels fill the grid that they share, and the weights theirs.
//
// A channel's factor is shared by every tensor that the channel reaches, and by all that is added
// to it. Such a group is a connected component. One that touches an input, an output, or an
// operator that does not commute keeps the factor 1.
#pragma once

#include "src/passes/detach_readers.h"

namespace quantplan {

// For each index of an axis, its group, or kNone if it stays as it is.
struct ChannelAxis {
  int axis = 0;
  std::vector<int> groups;
};

struct ChannelGroups {
  // For each channel that a layer reads, and each that it writes. Empty if none has a group.
  struct LayerSides {
    std::vector<int> inputs;
    std::vector<int> outputs;
  };
  // A bias, or a norm's weights: it is divided by the factors of the tensor that it goes into.
  struct Constant {
    std::string name;
    ChannelAxis channels;
    int power = -1;  // 1 for a multiplier, at the factors of the tensor that it multiplies.
  };

  int count = 0;
  std::map<std::string, ChannelAxis> tensors;  // Those with a group.
  std::vector<LayerSides> layers;
  std::vector<Constant> constants;
  // Inputs of dense layers that nothing before them can divide. A new Mul does, if it is worth it.
  std::vector<FloatSource> multiplied;

  // Empty for a tensor without groups.
  [[nodiscard]] const std::vector<int>& Of(const std::string& tensor) const {
    static const std::vector<int> kNoGroups;
    const auto found = tensors.find(tensor);
    return found == tensors.end() ? kNoGroups : found->second.groups;
  }
};

// What a rewrite may change besides the layers' weights and biases.
enum class Editable { kLayers, kConstants, kGraph };

ChannelGroups FindChannelGroups(const Model& model, const Trace& trace, const Structure& structure,
                                Editable editable);

// The factor of each of so many channels. `groups` may be empty.
std::vector<float> FactorsOf(const std::vector<int>& groups, const std::vector<float>& factors,
                             int64_t channels);

// Divides each group by its factor. If that adds a node, the structure is out of date.
void RescaleChannels(const ChannelGroups& groups, const std::vector<float>& factors,
                     const Structure& structure, Model& model, Trace& trace);

// A layer's weights as [groups of a convolution][outputs of each][inputs of each][taps].
class LayerBlocks {
 public:
  LayerBlocks(const Node& node, const Weight& weight);

  // Calls use(output channel, input channel, the weights between them).
  template <typename Use>
  void ForEach(const Tensor& weights, Use use) const {
    float* next = weights.floats().data();
    const int64_t outer = outputs_first_ ? outputs : inputs;
    const int64_t inner = outputs_first_ ? inputs : outputs;
    for (int64_t i = 0; i < count * outer; ++i) {
      const int64_t first = i / outer * inner;
      for (int64_t j = first; j < first + inner; ++j, next += taps)
        use(outputs_first_ ? i : j, outputs_first_ ? j : i, std::span(next, taps));
    }
  }

  int64_t count = 1;
  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t taps = 1;

 private:
  bool outputs_first_ = true;
};

// The axes of a layer's input and of its output that hold the channels.
int InputChannelAxis(const Node& layer, int rank);
int OutputChannelAxis(const Node& layer, int rank);

}  // namespace quantplan
