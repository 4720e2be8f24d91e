// A camera stores pixels as its sensor saw them, and says in EXIF how to turn them upright.
#pragma once

#include <string_view>

#include "src/data/image.h"

namespace quantplan {

class Orientation {
 public:
  // Of a whole file. Metadata that is missing or damaged means upright.
  static Orientation OfJpeg(std::string_view jpeg);
  static Orientation OfPng(std::string_view png);

  [[nodiscard]] ImageSize Upright(const ImageSize& stored) const;
  // The pixels are rows, columns and channels, of any type.
  [[nodiscard]] Tensor Upright(const Tensor& stored) const;

 private:
  explicit Orientation(std::string_view exif);

  [[nodiscard]] bool transposed() const { return code_ >= 5; }

  uint32_t code_ = 1;  // As EXIF numbers them, from 1, which is upright, to 8.
};

}  // namespace quantplan
