// PNG and JPEG files, as the values that they store: no gamma or colour profile is applied, since
// the libraries that feed training apply none.
#pragma once

#include "src/data/input_file.h"
#include "src/data/options.h"
#include "src/model/tensor.h"

namespace quantplan {

// Both throw InputError, and turn a JPEG upright as its EXIF data says.
ImageSize ReadImageSize(const InputFile& file);
// [height, width, 4] in the order RGBA, as uint8, or uint16 for a 16-bit PNG.
Tensor ReadImage(const InputFile& file);

}  // namespace quantplan
