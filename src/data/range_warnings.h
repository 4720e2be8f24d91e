#pragma once

#include "src/data/samples.h"

namespace quantplan {

// A sentence for each input whose values look wrong for the model, from a few of the samples. The
// evidence is best before batch norm is folded.
Names RangeWarnings(const Model& model, const Samples& samples);

}  // namespace quantplan
