// A layer's input, less its zero point, laid on a larger image of zeros. On that canvas padding
// needs no special case, and every output pixel reads the same pattern of offsets.
#pragma once

#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {

// One axis of the canvas. Input i is at lead + i * spacing. Output o reads, for its tap t, what is
// at o * stride + first_tap + t * tap_step.
struct CanvasAxis {
  int64_t size = 1;
  int64_t lead = 0;
  int64_t spacing = 1;
  int64_t outputs = 1;
  int64_t stride = 1;
  int64_t taps = 1;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
};

// For a convolution, and for a transposed one, whose slide is over its outputs.
CanvasAxis Forwards(const Slide& slide, int64_t inputs);
CanvasAxis Backwards(const Slide& slide, int64_t inputs, int64_t outputs);

struct Canvas {
  Shape input;  // Batch, height, width and channels.
  CanvasAxis rows;
  CanvasAxis columns;
  int64_t copies = 1;  // Of each channel, side by side: a depthwise layer's multiplier.

  [[nodiscard]] int64_t Place(int64_t image, int64_t row, int64_t column) const {
    return ((image * rows.size + row) * columns.size + column) * input[3] * copies;
  }

  // Where each output pixel's offsets are counted from.
  [[nodiscard]] std::vector<int32_t> Origins() const;
  // Of `count` channels from `first` on, at each tap.
  [[nodiscard]] std::vector<int32_t> Offsets(int64_t first, int64_t count) const;
  [[nodiscard]] std::vector<int16_t> Lay(Tensor x, int32_t zero_point) const;
};

}  // namespace quantplan::tflite::exact
