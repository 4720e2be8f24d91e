// Where the output channels are in a layer's weights.
#pragma once

#include <algorithm>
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

// Copies an array of shape [first, second, inner] to one of shape [second, first, inner]. It goes
// by tiles, so that both sides stay in cache.
template <typename T>
void SwapOuterAxes(const T* from, int64_t first, int64_t second, int64_t inner, T* to) {
  constexpr int64_t kTile = 16;
  if (first == 1 || second == 1) {
    std::copy_n(from, first * second * inner, to);
    return;
  }
  for (int64_t begin = 0; begin < first; begin += kTile) {
    const int64_t end = std::min(first, begin + kTile);
    for (int64_t j = 0; j < second; ++j) {
      for (int64_t k = 0; k < inner; ++k) {
        for (int64_t i = begin; i < end; ++i)
          to[(j * first + i) * inner + k] = from[(i * second + j) * inner + k];
      }
    }
  }
}

// The inverse of ChannelRows, as a flat array.
template <typename T>
std::vector<T> FromChannelRows(const std::vector<T>& rows, const Shape& shape, int axis) {
  const int64_t inner = ElementCount(std::span(shape).subspan(axis + 1));
  const int64_t outer = ElementCount(std::span(shape).first(axis));
  std::vector<T> flat(rows.size());
  SwapOuterAxes(rows.data(), shape[axis], outer, inner, flat.data());
  return flat;
}

// A copy with each index of `axis` multiplied by its factor.
Tensor ScaleChannels(const Tensor& weights, int axis, std::span<const float> factors);

}  // namespace quantplan
