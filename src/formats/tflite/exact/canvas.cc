// Where inputs lie on the canvas, and where outputs read it.
#include "src/formats/tflite/exact/canvas.h"

#include "src/formats/tflite/exact/filters.h"

namespace quantplan::tflite::exact {

CanvasAxis Forwards(const Slide& slide, int64_t inputs) {
  const int64_t covered = (slide.positions - 1) * slide.stride + slide.reach();
  return {.size = std::max(covered, slide.padding + inputs),
          .lead = slide.padding,
          .outputs = slide.positions,
          .stride = slide.stride,
          .taps = slide.window,
          .tap_step = slide.dilation};
}

// A transposed convolution is a plain one over inputs that are spaced out, with its taps reversed.
CanvasAxis Backwards(const Slide& slide, int64_t inputs, int64_t outputs) {
  const int64_t lead = slide.window - 1 - slide.padding;
  return {.size = std::max(outputs + slide.window - 1, lead + (inputs - 1) * slide.stride + 1),
          .lead = lead,
          .spacing = slide.stride,
          .outputs = outputs,
          .taps = slide.window,
          .first_tap = slide.window - 1,
          .tap_step = -1};
}

std::vector<int32_t> Canvas::Origins() const {
  std::vector<int32_t> origins;
  for (int64_t image = 0; image < input[0]; ++image) {
    for (int64_t y = 0; y < rows.outputs; ++y) {
      for (int64_t x = 0; x < columns.outputs; ++x)
        origins.push_back(Place(image, y * rows.stride, x * columns.stride));
    }
  }
  return origins;
}

std::vector<int32_t> Canvas::Offsets(int64_t first, int64_t count) const {
  std::vector<int32_t> offsets;
  for (int64_t y = 0; y < rows.taps; ++y) {
    for (int64_t x = 0; x < columns.taps; ++x) {
      const int64_t tap =
          Place(0, rows.first_tap + y * rows.tap_step, columns.first_tap + x * columns.tap_step);
      for (int64_t channel = first; channel < first + count; ++channel)
        offsets.push_back(tap + channel);
    }
  }
  return offsets;
}

std::vector<int16_t> Canvas::Lay(Tensor x, int32_t zero_point) const {
  x = Broadcast(x.Reshaped({x.size(), 1}), {x.size(), copies});
  std::vector<int16_t> canvas(Place(input[0], 0, 0) + kOverread);
  const int64_t together = columns.spacing == 1 ? input[2] : 1;
  const int64_t run = together * input[3] * copies;
  WithCodeType(x, [&]<typename T>(T) {
    const T* from = x.As<T>().data();
    for (int64_t row = 0; row < input[0] * input[1]; ++row) {
      const int64_t y = rows.lead + row % input[1] * rows.spacing;
      for (int64_t column = 0; column < input[2]; column += together, from += run) {
        int16_t* to = &canvas[Place(row / input[1], y, columns.lead + column * columns.spacing)];
        Map(from, run, to, [zero_point](int32_t code) { return code - zero_point; });
      }
    }
  });
  return canvas;
}

}  // namespace quantplan::tflite::exact
