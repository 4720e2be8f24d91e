// Whether a rewritten float model still computes what its source does.
#pragma once

#include <optional>

#include "src/data/samples.h"
#include "src/runtime/executor.h"

namespace quantplan {

// Runs both on the first few samples. If an output differs by more than rounding explains, says
// which and how, as in "'y' has an SQNR of 12 dB".
std::optional<std::string> FindDifference(const Executor& source, const Executor& rewritten,
                                          const Samples& samples);

}  // namespace quantplan
