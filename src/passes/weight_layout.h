// Where the output channels are in a layer's weights.
#pragma once

#include <optional>
#include <span>

#include "src/base/matrix.h"
#include "src/model/model.h"

namespace quantplan {

// The axis of output channels, if the node is a layer: a convolution or product whose second input
// is a float constant and whose first is not constant.
std::optional<int> WeightAxis(const Node& node, const Model& model);

// The same for an input of any node that takes weights there, whether or not it is a layer.
std::optional<int> AxisAsInput(const Node& node, size_t index, int rank);

// One row for each index of `axis`, holding the other axes in their order.
Matrix ChannelRows(const Tensor& weights, int axis);

// The inverse of ChannelRows, as a flat array.
template <typename T>
std::vector<T> FromChannelRows(const std::vector<T>& rows, const Shape& shape, int axis) {
  const int64_t inner = ElementCount(std::span(shape).subspan(axis + 1));
  const int64_t outer = ElementCount(std::span(shape).first(axis));
  std::vector<T> flat;
  flat.reserve(rows.size());
  for (int64_t o = 0; o < outer; ++o) {
    for (int64_t channel = 0; channel < shape[axis]; ++channel) {
      const auto run = rows.begin() + (channel * outer + o) * inner;
      flat.insert(flat.end(), run, run + inner);
    }
  }
  return flat;
}

// A copy with each index of `axis` multiplied by its factor.
Tensor ScaleChannels(const Tensor& weights, int axis, std::span<const float> factors);

}  // namespace quantplan
