#pragma once

#include "src/model/node.h"

namespace quantplan {

// How a convolution or pooling window slides, with auto_pad and the defaults spelt out.
struct Window {
  Ints kernel, strides, dilations;
  Ints begin, end;  // Padding.

  // `input` is [N, C, spatial...].
  Window(const Node& node, Ints kernel_shape, const Shape& input);

  [[nodiscard]] int64_t Extent(size_t axis) const {
    return (kernel[axis] - 1) * dilations[axis] + 1;
  }
  // As ONNX's `pads` lists them: every beginning, then every end.
  [[nodiscard]] Ints Pads() const;
};

}  // namespace quantplan
