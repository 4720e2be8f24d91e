// Which weights are integers only in the file, and floats in the layers that read them.
#pragma once

#include <functional>

#include "src/quantize/number_format.h"
#include "src/targets/target.h"

namespace quantplan {

// Whether a quantized weight is for storage only. It is so wherever no kernel would take its
// integers as they are planned: a runtime would dequantize them in every run, or put them in a
// kernel that rounds more than the plan does. `grid_format` gives a grid's format by its index.
bool IsStorageOnly(const Structure& structure, const Target& target, const Weight& weight,
                   const NumberFormat& format, const std::function<NumberFormat(int)>& grid_format);

}  // namespace quantplan
