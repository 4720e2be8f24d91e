#pragma once

#include "src/data/options.h"
#include "src/model/tensor.h"

namespace quantplan {

// The centre, of size `kept`, of an RGBA image scaled to `scaled`: floats in the image's own range.
// The filter is bilinear, and widens when shrinking so that every pixel counts, as Pillow's does.
Tensor Resample(const Tensor& image, const ImageSize& scaled, const ImageSize& kept);

}  // namespace quantplan
