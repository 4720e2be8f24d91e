#pragma once

#include "src/model/model.h"

namespace quantplan {

// ONNX Runtime takes time as the square of the number of constants to load a model. So if there are
// thousands, small ones of one shape are stacked, and a Split takes them apart in each run. The
// runtime cannot prepare such weights, so this is for a model that is run only once or twice.
Model WithStackedConstants(Model model);

}  // namespace quantplan
